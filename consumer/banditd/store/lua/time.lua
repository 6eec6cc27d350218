-- Reads Redis's clock from INFO, as TIME would need a further right.
--
-- KEYS     any one key: in a cluster, it picks the node
-- Returns  microseconds since 1970, or nil if this Redis does not tell

local info = redis.pcall('INFO', 'server')
return type(info) == 'string' and string.match(info, 'server_time_usec:(%d+)')

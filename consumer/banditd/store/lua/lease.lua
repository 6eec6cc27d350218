-- Takes or renews the right to publish.
--
-- KEYS     lease
-- ARGV     holder, duration in ms, 1 if a free lease may be taken
-- Returns  0 if the caller does not hold it, 1 if renewed, 2 if newly taken

local holder = redis.call('GET', KEYS[1])
if holder ~= ARGV[1] and (holder or ARGV[3] ~= '1') then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return holder and 1 or 2

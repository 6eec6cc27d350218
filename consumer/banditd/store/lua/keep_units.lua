-- Takes the deadlines off format 1's tables of units, so that a replica of 0.1.0 drops none.
--
-- KEYS     deadlines
-- Returns  the names of the tables

local tables = redis.call('ZRANGE', KEYS[1], 0, -1)
for _, name in ipairs(tables) do redis.call('ZADD', KEYS[1], '+inf', name) end
return tables

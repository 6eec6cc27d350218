-- Replaces an allocation and announces it, unless another writer got there first.
--
-- KEYS     allocation
-- ARGV     the document that the caller saw ('' for none), the new one
-- Returns  1 or 0

if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2])
redis.call('PUBLISH', KEYS[1], ARGV[2])
return 1

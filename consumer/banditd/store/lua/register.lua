-- Makes the clocks list exactly these partitions. A new one holds back expiry until it is read.
--
-- KEYS  clocks
-- ARGV  partitions

local wanted = {}
for _, partition in ipairs(ARGV) do
  wanted[partition] = true
  redis.call('ZADD', KEYS[1], 'NX', 0, partition)
end
for _, partition in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do
  if not wanted[partition] then redis.call('ZREM', KEYS[1], partition) end
end

-- Drops the tables that are past their deadline. Redis frees them in the background.
--
-- KEYS     state, clocks, deadlines, then every table
-- ARGV[1]  expiry cap in ms

local past = redis.call('ZRANGE', DEADLINES, '-inf', watermark_ms(tonumber(ARGV[1])) - 1, 'BYSCORE')
for _, units in ipairs(past) do
  local waiting = tonumber(redis.call('HGET', STATE, waiting_in(units))) or 0
  redis.call('UNLINK', units)
  redis.call('ZREM', DEADLINES, units)
  redis.call('HDEL', STATE, waiting_in(units))
  if waiting > 0 then
    redis.call('HINCRBY', STATE, 'waiting', -waiting)
    redis.call('HINCRBY', STATE, 'unmatched', waiting)
  end
end

-- Replaces the part of a ledger that the caller read with its sum, keeping what was added since.
--
-- KEYS     ledger, calendar
-- ARGV     length read, its first row, its last row, the replacement,
--          APPEND or SET, and the rows to write to the calendar with it
-- Returns  1, or 0 if the ledger no longer starts with what was read

local ledger, length, first, last = KEYS[1], tonumber(ARGV[1]), ARGV[2], ARGV[3]
if redis.call('GETRANGE', ledger, 0, #first - 1) ~= first
  or redis.call('GETRANGE', ledger, length - #last, length - 1) ~= last then
  return 0
end
local added = redis.call('GETRANGE', ledger, length, -1)
redis.call(ARGV[5], KEYS[2], ARGV[6])
redis.call('SET', ledger, ARGV[4])
redis.call('APPEND', ledger, added)
return 1

-- When remembered units may go. This file is put in front of ingest.lua and expire.lua.
--
-- Units live in a few large hashes, called tables. DEADLINES holds, for each table, the latest
-- deadline of any unit in it. A table is dropped whole once every partition is read past that.

local STATE, CLOCKS, DEADLINES = KEYS[1], KEYS[2], KEYS[3]

local function watermark_ms(cap_ms)
  local slowest = redis.call('ZRANGE', CLOCKS, 0, 0, 'WITHSCORES')[2]
  return math.min(tonumber(slowest) or 0, cap_ms)
end

-- The counter in STATE of a table's conversions that have no impression yet.
local function waiting_in(units)
  return 'waiting:' .. units
end

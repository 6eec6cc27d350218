-- The table of remembered units. This file is put in front of ingest.lua and tidy.lua.
--
-- The table is one Redis hash of numbered buckets, grown by linear hashing. A bucket is a string
-- of entries, oldest first. Packing several to a field is what keeps a unit under 30 bytes.
--
--   entry       id (6 bytes), deadline in s (4), arm + 512 x conversions (2), impression ms (6)
--   conversion  time in ms (6), value (8); an entry's conversions follow it, earliest first
--
-- An id is the top 48 bits of a 64-bit hash. The low 16 are implied by the bucket's number.

local STATE, CLOCKS, UNITS = KEYS[1], KEYS[2], KEYS[3]
local ID_BYTES, ENTRY_BYTES, CONVERSION_BYTES, ARMS = 6, 18, 14, 512
local NO_ARM = ARMS - 1 -- only conversions have arrived
local FIRST_BUCKETS = 2 ^ 18

local pack, unpack_at, floor = struct.pack, struct.unpack, math.floor
local byte, find, sub = string.byte, string.find, string.sub

local buckets = tonumber(redis.call('HGET', STATE, 'buckets')) or FIRST_BUCKETS
local level = FIRST_BUCKETS
while level * 2 <= buckets do level = level * 2 end

-- Additions to the counters in STATE, which write_counters() makes.
local counters = setmetatable({}, { __index = function() return 0 end })

local function write_counters()
  for name, change in pairs(counters) do
    if change ~= 0 then redis.call('HINCRBY', STATE, name, change) end
  end
end

-- Entries with a deadline before this second may go: every partition has been read past it.
local function expiry_s(cap_ms)
  local slowest = redis.call('ZRANGE', CLOCKS, 0, 0, 'WITHSCORES')[2]
  return math.min(tonumber(slowest) or 0, cap_ms) / 1000
end

local function entry_bytes(bucket, from)
  local high = byte(bucket, from + 11) -- of the arm and the number of conversions
  return ENTRY_BYTES + (high - high % 2) / 2 * CONVERSION_BYTES
end

-- Accounts for an entry that has expired.
local function forget(tag)
  counters.units = counters.units - 1
  if tag % ARMS == NO_ARM then
    counters.waiting = counters.waiting - floor(tag / ARMS)
    counters.unmatched = counters.unmatched + floor(tag / ARMS)
  end
end

-- Does a bounded amount of upkeep on the table of units: frees expired entries, and adds buckets.
--
-- KEYS     state, clocks, units
-- ARGV[1]  expiry cap in ms

local ENTRIES_PER_BUCKET = 6
local SAMPLE, MAX_SAMPLES, MAX_SPLITS = 32, 24, 700
local TOLERATED_GARBAGE = 0.25 -- ingest.lua frees this much more cheaply, as it goes

local expiry = expiry_s(tonumber(ARGV[1]))

-- Returns the bucket's live entries: those that stay, and those that a split would move.
local function sift(bucket, splitting)
  local stay, move, from, size = '', '', 1, #bucket
  while from <= size do
    local above_16, deadline, tag = unpack_at('<I2xxxxI4I2', bucket, from)
    local to = from + entry_bytes(bucket, from)
    if deadline < expiry then forget(tag)
    elseif splitting and above_16 * 2 ^ 16 % (level * 2) >= level then
      move = move .. sub(bucket, from, to - 1)
    else stay = stay .. sub(bucket, from, to - 1) end
    from = to
  end
  return stay, move
end

local writes, emptied = {}, {}

local function put(number, bucket)
  if bucket == '' then emptied[#emptied + 1] = number
  else writes[#writes + 1], writes[#writes + 2] = number, bucket end
end

local function flush()
  if writes[1] then redis.call('HSET', UNITS, unpack(writes)) end
  if emptied[1] then redis.call('HDEL', UNITS, unpack(emptied)) end
  writes, emptied = {}, {}
end

-- Sweeps on for as long as that pays. Returns whether it still would.
local function sweep()
  local cursor, paying = redis.call('HGET', STATE, 'cursor') or '0', false
  for _ = 1, MAX_SAMPLES do
    local reply = redis.call('HSCAN', UNITS, cursor, 'COUNT', SAMPLE)
    local found, seen, before, after = reply[2], {}, 0, 0
    for i = 1, #found, 2 do
      local number, bucket = found[i], found[i + 1]
      if not seen[number] then -- a scan may repeat itself
        seen[number] = true
        local live = sift(bucket, false)
        if live ~= bucket then put(number, live) end
        before, after = before + #bucket, after + #live
      end
    end
    flush()
    cursor, paying = reply[1], before - after > before * TOLERATED_GARBAGE
    if not paying then break end
  end
  redis.call('HSET', STATE, 'cursor', cursor)
  return paying
end

local function grow(wanted)
  local numbers = {}
  for i = 1, math.min(wanted, MAX_SPLITS, level * 2 - buckets) do
    numbers[i] = buckets - level + i - 1
  end
  for i, bucket in ipairs(redis.call('HMGET', UNITS, unpack(numbers))) do
    if bucket then
      local stay, move = sift(bucket, true)
      put(numbers[i], stay)
      put(numbers[i] + level, move)
    end
  end
  flush()
  redis.call('HSET', STATE, 'buckets', buckets + #numbers)
end

local units = tonumber(redis.call('HGET', STATE, 'units')) or 0
if units == 0 then return end
local more = sweep()
local wanted = floor((units + counters.units) / ENTRIES_PER_BUCKET) - buckets
if not more and wanted > 0 then grow(wanted) end
write_counters()

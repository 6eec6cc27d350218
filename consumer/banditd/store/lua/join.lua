-- Merges one event into what is remembered of its unit. This file is put in front of ingest.lua.
--
-- A unit is stored under its 64-bit hash as: arm (2 bytes), impression time in ms (6), then for
-- each conversion, earliest first, its time in ms (6) and its value (8).

local ARMS = 512
local NO_ARM = ARMS - 1 -- only conversions have arrived
local IMPRESSION_BYTES, CONVERSION_BYTES, MAX_CONVERSIONS = 8, 14, 32

local pack, unpack_at = struct.pack, struct.unpack

local counters = setmetatable({}, { __index = function() return 0 end }) -- additions to STATE
local window, skew, tick -- of the group in hand
local shown, rows, row_count = {}, {}, 0 -- its impressions by cell, and its ledger rows

-- The unit in hand. Its counts depend on this state alone, never on the order of arrival.
local arm, shown_at, count
local times, values = {}, {}

local function own_cell()
  return (shown_at - shown_at % tick) * ARMS + arm
end

-- Adds (sign 1) or withdraws (sign -1) the outcomes of the unit's conversions.
-- Returns the position of the one that counts.
local function judge(sign)
  local counted
  for i = 1, count do
    local outcome
    if arm == NO_ARM then outcome = 'waiting'
    elseif times[i] < shown_at - skew then outcome = 'unmatched'
    elseif times[i] > shown_at + window then outcome = 'late'
    elseif counted then outcome = 'duplicate'
    else
      outcome, counted = 'conversion', i
      local value, delay = values[i], times[i] > shown_at and times[i] - shown_at or 0
      row_count = row_count + 1
      rows[row_count] =
        pack('<dddddd', own_cell(), 0, sign, sign * value, sign * value * value, sign * delay)
    end
    counters[outcome] = counters[outcome] + sign
  end
  return counted
end

local function show(sign)
  local cell = own_cell()
  shown[cell] = (shown[cell] or 0) + sign
end

-- The group's ledger rows. Its tables are kept for the next, as a batch can have a thousand groups.
local function take_rows()
  local size, impressions = row_count, 0
  for cell, change in pairs(shown) do
    size, impressions, shown[cell] = size + 1, impressions + change, nil
    rows[size] = pack('<dddddd', cell, change, 0, 0, 0, 0)
  end
  row_count, counters.impression = 0, counters.impression + impressions
  return table.concat(rows, '', 1, size)
end

-- Each of these two merges one event into the unit, and returns whether that changed it.

local function merge_impression(new_arm, time)
  if arm ~= NO_ARM then
    local outcome = new_arm == arm and 'duplicate' or 'conflict'
    counters[outcome] = counters[outcome] + 1
    if time >= shown_at then return false end
    show(-1)
  end
  judge(-1)
  arm, shown_at = new_arm, time
  show(1)
  judge(1)
  return true
end

local function merge_conversion(time, value)
  local place = 1
  while place <= count and (times[place] < time or times[place] == time and values[place] < value) do
    place = place + 1
  end
  if place <= count and times[place] == time and values[place] == value then
    counters.duplicate = counters.duplicate + 1
    return false
  end
  judge(-1)
  for i = count, place, -1 do times[i + 1], values[i + 1] = times[i], values[i] end
  times[place], values[place], count = time, value, count + 1
  local counted = judge(1)
  if count > MAX_CONVERSIONS then
    count = count - 1
    if counted ~= 1 then -- the oldest goes, unless it is the one that counts
      for i = 1, count do times[i], values[i] = times[i + 1], values[i + 1] end
    end
    if arm == NO_ARM then
      counters.waiting, counters.unmatched = counters.waiting - 1, counters.unmatched + 1
    end
  end
  return true
end

-- An event has the form of an impression; a conversion has NO_ARM, and its own time.
-- Returns the unit's new form, or nil if nothing changed; then how many of its conversions
-- were waiting before, and how many are now.
local function merge(stored, event, value)
  arm, shown_at, count = NO_ARM, 0, 0
  if stored then
    local at
    arm, shown_at, at = unpack_at('<I2I6', stored)
    count = (#stored - IMPRESSION_BYTES) / CONVERSION_BYTES
    for i = 1, count do times[i], values[i], at = unpack_at('<I6d', stored, at) end
  end
  local waited = arm == NO_ARM and count or 0

  local new_arm, time = unpack_at('<I2I6', event)
  if new_arm == NO_ARM then
    if not merge_conversion(time, value) then return nil end
  elseif not merge_impression(new_arm, time) then return nil end

  local unit = pack('<I2I6', arm, shown_at)
  for i = 1, count do unit = unit .. pack('<I6d', times[i], values[i]) end
  return unit, waited, arm == NO_ARM and count or 0
end

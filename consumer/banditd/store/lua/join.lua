-- Merges one event into what is remembered of its unit. This file is put in front of ingest.lua.

local MAX_CONVERSIONS = 32

local window, skew, tick -- of the group in hand
local shown, rows -- its impressions by cell, and its ledger rows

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
      local value = values[i]
      rows[#rows + 1] =
        pack('<ddddd', own_cell(), 0, sign, sign * value, sign * value * value)
    end
    counters[outcome] = counters[outcome] + sign
  end
  return counted
end

local function show(sign)
  local cell = own_cell()
  shown[cell] = (shown[cell] or 0) + sign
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

-- `event` is an entry less its id; a conversion has NO_ARM, and its own time in the impression's place.
-- Returns the new bucket, or nil if the event changes nothing.
local function merge(bucket, id, event, value, expiry)
  local deadline, new_arm, time = unpack_at('<I4I2I6', event)
  local from, size = 1, #bucket
  local found = find(bucket, id, 1, true) or size + 1
  while from < found do
    from = from + entry_bytes(bucket, from)
    if from > found then found = find(bucket, id, from, true) or size + 1 end -- a chance match
  end

  local to, kept_until = from, 0
  arm, shown_at, count = NO_ARM, 0, 0
  if from <= size then
    local old_deadline, tag, old_time, at = unpack_at('<I4I2I6', bucket, from + ID_BYTES)
    to = from + entry_bytes(bucket, from)
    if old_deadline < expiry then
      forget(tag)
    else
      kept_until, arm, shown_at = old_deadline, tag % ARMS, old_time
      count = (tag - arm) / ARMS
      for i = 1, count do times[i], values[i], at = unpack_at('<I6d', bucket, at) end
    end
  end
  -- A trial's life starts at its impression. Were conversions to extend it, those who convert
  -- would be slower than others to come back as new trials.
  if arm ~= NO_ARM or deadline < kept_until then deadline = kept_until end

  local changed
  if new_arm == NO_ARM then changed = merge_conversion(time, value)
  else changed = merge_impression(new_arm, time) end
  if not changed then return nil end

  if kept_until == 0 then counters.units = counters.units + 1 end
  local entry = pack('<c6I4I2I6', id, deadline, arm + ARMS * count, shown_at)
  for i = 1, count do entry = entry .. pack('<I6d', times[i], values[i]) end
  local before, after = sub(bucket, 1, from - 1), sub(bucket, to)
  return deadline == kept_until and before .. entry .. after or before .. after .. entry
end

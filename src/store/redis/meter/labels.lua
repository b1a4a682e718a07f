-- A caller's labels are a hash of marks, each "<time> <id>". See labels.ts.
local FRESH_MS = 1000

-- Returns their times and texts, by label.
local function marksOf(key)
  local stored, times, texts = call('HGETALL', key), {}, {}
  for at = 1, #stored, 2 do times[stored[at]], texts[stored[at]] = match(stored[at + 1], '%d+') + 0, stored[at + 1] end
  return times, texts
end

-- The other arguments are those of `ops.charge`.
function ops.chargeWithLabels(index, keep, assumed, added, by, terms, place, loop, repeats)
  local key = KEYS[index]
  local stored, latest, unmatched = call('HGETALL', key), now, assumed and #assumed or 0
  local stale, freshSince = #added, now - math.min(FRESH_MS, keep / 100)
  for field = 1, #stored, 2 do
    local label, time, source = stored[field], match(stored[field + 1], '(%d+) (.*)')
    local at = time + 0
    for each = 1, at > freshSince and source == by and #added or 0 do
      if added[each] == label then stale = stale - 1 end
    end
    if at > latest then latest = at end
    if assumed and label ~= '' and at > now - keep then
      unmatched = unmatched + 1
      for each = 1, #assumed do
        if assumed[each] == label then unmatched = unmatched - 2 end
      end
    end
  end
  if unmatched > 0 then return '[false,[["labels",-1,0,0]]]' end
  local result, admitted = ops.charge(terms, place, loop, repeats)
  if stale == 0 or not admitted then return result end
  for _, label in ipairs(added) do call('HSET', key, label, int(latest) .. ' ' .. by) end
  call('PEXPIRE', key, int(keep))
  changed = true
  return result
end

function ops.label(index, keep, added)
  local key = KEYS[index]
  local times = marksOf(key)
  for _, each in ipairs(added) do
    local label, at, by = unpack(each)
    if at >= (times[label] or 0) then
      times[label] = at
      call('HSET', key, label, format('%d %s', at, by))
    end
  end
  for label, at in pairs(times) do
    if at < (times[''] or 0) or at <= now - keep then call('HDEL', key, label) end
  end
  call('PEXPIRE', key, int(keep))
  changed = true
end

function ops.readLabels(index)
  local _, texts = marksOf(KEYS[index])
  local found = {}
  for label, text in pairs(texts) do found[#found + 1] = format('["%s",%s,"%s"]', label, match(text, '(%d+) (.*)')) end
  return '[' .. concat(found, ',') .. ']'
end

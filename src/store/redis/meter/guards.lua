-- The places of `concurrent` counters, and the loop guard's streaks.
local MAX_STREAK_MS = 2 ^ 31

-- A place that ends far ahead was taken by a clock that was ahead.
function running(key)
  return call('ZCOUNT', key, '(' .. nowText, int(now + HOUR_MS))
end

function hold(key, place)
  changed = true
  call('ZADD', key, int(now + PLACE_MS), place)
  call('ZREMRANGEBYSCORE', key, '-inf', nowText)
  call('PEXPIRE', key, int(PLACE_MS))
end

function streakOf(key)
  local count, ends, digest = match(call('GET', key) or '', '(%d+) (%d+) (.*)')
  if count and ends + 0 > now and ends - now <= MAX_STREAK_MS then return count + 0, ends + 0, digest end
  return 0
end

function ops.charge(terms, place, loop, repeats)
  local findings
  if repeats > 0 then
    local count, ends = streakOf(KEYS[loop])
    if count >= repeats then findings = withFinding(nil, 'loop', 0, count, ends - now) end
  end
  return charge(terms, 1, place, findings)
end

function ops.hold(place, indexes)
  for at = 1, #indexes do hold(KEYS[indexes[at]], place) end
end

function ops.release(place, indexes)
  changed = true
  for at = 1, #indexes do call('ZREM', KEYS[indexes[at]], place) end
end

function ops.note(index, digest, within)
  local count, _, last = streakOf(KEYS[index])
  changed = true
  count = last == digest and count + 1 or 1
  call('SET', KEYS[index], format('%d %d %s', count, now + within, digest), 'PX', int(within))
end

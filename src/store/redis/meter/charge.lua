-- A shape comes as five values for each counter. One of `concurrent` has no period.
for number = 1, #shapes do
  local values, counters = shapes[number], sized(#shapes[number] / 5)
  for at = 1, #values, 5 do
    counters[(at + 4) / 5] = {
      isSpend = values[at], period = values[at + 1] and periodOf(values[at + 1]), limit = values[at + 2],
      observe = values[at + 3], warnFrom = values[at + 4],
    }
  end
  shapes[number] = counters
end

local function withFinding(findings, kind, number, used, wait)
  return format('%s["%s",%d,%d,%d]', findings and findings .. ',' or '', kind, number - 1, used, wait)
end

local callsToday, costsToday = today.calls, today.costs

-- From `at`, `terms` has the shape, the cost, the row or 0, and the key of each counter. `findings` are those that have
-- refused the call already. Returns the result unless there is nothing to say, and whether the call is admitted.
local function charge(terms, at, place, findings, reservation)
  -- Once callers have their own groups of keys, a replica that has yet to learn of that must charge there.
  if hasGroups and not reservation then return '[false,[["moved",-1,0,0]]]', false end
  local counters, cost, row, calls = shapes[terms[at]], terms[at + 1], terms[at + 2], reservation and reservation.calls or 1
  local usages, admitted, unfit = usages, not findings, nil
  at = at + 2
  for number = 1, #counters do
    local counter, index = counters[number], terms[at + number]
    local amount, limit = counter.isSpend and cost or calls, counter.limit
    local usage = usages[index] or counter.period and readUsage(index, counter.period)
    if not usage or usage.used + amount > limit then
      if usage then expire(usage) end
      local used = usage and usage.used or running(KEYS[index])
      local excess = used + amount - limit
      if amount > 0 and excess > 0 then
        local wait = amount > limit and -1 or usage and freedAt(usage, excess) - now or 0
        local doubted = reservation and not counter.observe and wait >= 0 and reservation.doubtedAt(number, counter, KEYS[index], excess)
        findings = withFinding(findings, doubted and 'reserved' or 'over', number, used, doubted or wait)
        admitted, unfit = admitted and counter.observe, unfit or {}
        unfit[number] = true
      end
    end
  end
  if not admitted then return '[false,[' .. findings .. ']]', false end
  for number = 1, #counters do
    local counter, usage = counters[number], usages[terms[at + number]]
    local amount = unfit and unfit[number] and 0 or counter.isSpend and cost or calls
    if amount > 0 then
      if usage then
        if not usage.charged then openBucket(usage) end
        usage.used, usage.amount = usage.used + amount, usage.amount + amount
      else
        hold(KEYS[terms[at + number]], place)
      end
    end
    local warnFrom = counter.warnFrom
    if warnFrom and usage and usage.used >= warnFrom and (amount > 0 or calls == 0) then
      expire(usage)
      -- A warning is given once for each window, so that use which stays near the threshold does not warn again and again.
      local last = usage.used >= warnFrom and call('HMGET', usage.key, 'quiet', 'warned')
      if last and ((last[1] or 0) + 0 <= now or warnFrom > last[2] + 0) then
        local used = usage.used - (calls == 0 and reservation.amountOf(counter, usage.key) or 0)
        local warns = not reservation or calls == 0 and used >= warnFrom
        if warns then call('HSET', usage.key, 'quiet', counter.period.endsText, 'warned', int(warnFrom)) end
        findings, changed = withFinding(findings, warns and 'warn' or 'reserved', number, used, freedAt(usage, 1) - now), changed or warns
      end
    end
  end
  if row > 0 then callsToday[row], costsToday[row] = (callsToday[row] or 0) + 1, (costsToday[row] or 0) + cost end
  return findings and '[true,[' .. findings .. ']]', true
end

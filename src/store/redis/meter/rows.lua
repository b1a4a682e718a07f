-- What the batch adds to the ledger: for each of its days, the calls and the cost by the index of a row.
-- As in ledger.ts.
local CLOSING_MS = 600000
local days, today = {}, nil
for at = 1, #dayNumbers do
  local number = dayNumbers[at]
  days[at] = { number = number, key = KEYS[#KEYS - 3 - #dayNumbers + at], calls = sized(#rows), costs = sized(#rows) }
  if number * DAY_MS == now - now % DAY_MS then today = days[at] end
end

-- Returns the JSON of `JournalEntry.rows` and `returned`. A command costs far more than a field does, so a day's rows are
-- read with one, and written with another.
local function saveRows()
  local totals, reported, returned = sized(#days * (2 * #rows + 1)), 0, ''
  for at = 1, #days do
    local day, fields, count = days[at], sized(2 * #rows), 0
    local key, addedCalls, addedCosts = day.key, day.calls, day.costs
    for row = 1, #rows do
      if addedCalls[row] then
        fields[count + 1], fields[count + 2], count = 'calls ' .. rows[row], 'cost ' .. rows[row], count + 2
      end
    end
    if count > 0 then
      local stored, written, field, length = call('HMGET', key, unpack(fields, 1, count)), sized(2 * count), 0, 0
      -- Once a day is closed, packing may have moved the rest of a row.
      local isOpen, isPaused = now < (day.number + 1) * DAY_MS + CLOSING_MS, ARGV[5] == '1'
      changed, reported = true, reported + 1
      totals[reported] = int(day.number)
      for row = 1, #rows do
        local added, addedCost, calls, cost = addedCalls[row], addedCosts[row], nil, nil
        if added then field, calls, cost = field + 2, stored[field + 1], stored[field + 2] or '0' end
        -- While the ledger is paused, rows that would need new memory go back to the sender.
        if added and not calls and isPaused then
          local record = format('["record",%d,"%s",%d,%d]', day.number * DAY_MS, rows[row], added, addedCost)
          returned = returned == '' and record or returned .. ',' .. record
        elseif added then
          if marks and call('HEXISTS', marks, key .. rows[row]) == 0 then
            mark(key .. rows[row], '[0,' .. (calls or '0') .. ',' .. cost .. ']')
          end
          calls = format('%d', (calls or 0) + added)
          -- Lua's numbers are exact only up to 2^53.
          if #cost > 15 or addedCost > 1e15 then
            call('HINCRBY', key, fields[field], int(addedCost))
            cost = call('HGET', key, fields[field])
          elseif addedCost ~= 0 then
            cost = format('%d', cost + addedCost)
          end
          written[length + 1], written[length + 2], written[length + 3], written[length + 4] = fields[field - 1], calls, fields[field], cost
          length = length + 4
        end
        if calls and isOpen then
          totals[reported + 1], totals[reported + 2], reported = calls, cost, reported + 2
        else
          totals[reported + 1], reported = 'null', reported + 1
        end
      end
      if length > 0 then call('HSET', key, unpack(written, 1, length)) end
    end
  end
  return concat(totals, ',', 1, reported), returned
end

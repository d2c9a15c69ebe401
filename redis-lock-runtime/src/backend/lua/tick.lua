
-- Claiming a tick, and recording its run.

-- Clocks may differ from Redis's by a minute either way.
local HOLES_LAST, MOST_HOLES = 120000, 8

-- What `change` makes of a record, with its new text, or false. Jobs that fall due together mostly
-- have equal records, so each text is worked out once for a run of operations.
local function changed_record(key, change, want)
  local text, changes = known[key], want.tick.changes
  local r = changes[text]
  if r == nil then
    r = parse_tick_record(text)
    r = change(r, want.tick, want.token) and r or false
    if r then
      r.text = table.concat({ '1', r.watermark_ms, r.expires_at_ms, r.unclaimed_ranges, r.tick_ms, r.outcome,
        r.is_rerun and '1' or '0', r.duration_ms, r.token .. '\n' .. r.details }, ' ')
    end
    changes[text] = r
  end
  return r
end

local function save_record(key, record)
  redis.call('SET', key, record.text, 'PXAT', record.expires_at_ms)
  known[key] = record.text
end

-- A replica whose clock is ahead jumps over ticks when it joins. They stay open for the others.
-- Gives those holes, and the place of the one around an instant.
local function holes_around(record, at)
  local holes, index = {}, nil
  if record.unclaimed_ranges == '[]' then return holes end
  for _, hole in ipairs(cjson.decode(record.unclaimed_ranges)) do
    if hole[2] > now_ms - HOLES_LAST then
      holes[#holes + 1] = hole
      if hole[1] < at and at < hole[2] then index = #holes end
    end
  end
  return holes, index
end

-- The instant that a claim would run once it has the lock, and whether as a rerun.
local function due_run(record, tick, token)
  if record.token == token then
    return record.outcome == 'running' and record.tick_ms, record.is_rerun
  end
  local cut_short = record.outcome == 'running' or record.outcome == 'unfinished'
  if tick.rerun and cut_short and not record.is_rerun then return record.tick_ms, true end
  local open
  if tick.at == record.tick_ms then
    open = record.outcome == 'unstarted'
  else
    local at = tonumber(tick.at)
    open = at > tonumber(record.watermark_ms) or select(2, holes_around(record, at))
  end
  return open and tick.at, false
end

local function start_run(record, tick, token)
  local run, rerun = due_run(record, tick, token)
  if not run then return false end
  local at, watermark = tonumber(run), tonumber(record.watermark_ms)
  local holes, index = holes_around(record, at)
  if index then
    table.insert(holes, index + 1, { at, holes[index][2] })
    holes[index][2] = at
  elseif watermark > 0 and tick.previous > watermark then
    holes[#holes + 1] = { watermark, at }
  end
  while #holes > MOST_HOLES do table.remove(holes, 1) end
  record.unclaimed_ranges = holes[1] and cjson.encode(holes) or '[]'
  if at > watermark then record.watermark_ms = run end
  if tonumber(tick.expires) > tonumber(record.expires_at_ms) then record.expires_at_ms = tick.expires end
  if tonumber(record.expires_at_ms) < now_ms + HOLES_LAST then record.expires_at_ms = string.format('%d', now_ms + HOLES_LAST) end
  record.tick_ms, record.outcome, record.is_rerun, record.duration_ms = run, 'running', rerun, '-'
  record.token, record.details = token, tick.details
  return true
end

local function end_run(record, tick, token)
  if record.token ~= token then return false end
  if tick.outcome == 'unstarted' and record.is_rerun then
    record.outcome, record.is_rerun, record.token = 'unfinished', false, '-'
  else
    record.outcome, record.duration_ms = tick.outcome, tick.took
  end
  return true
end

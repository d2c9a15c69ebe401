
-- Acquiring. Asking again with the same token gives the same outcome and a new lease.
-- Terms: '<lease> <seats> <passes> <queue> <look>', and for a tick
-- ' <at> <previous> <expires> <rerun> <zone> <schedule>'. An exclusive lock has 0 seats.

local function parse_take(token, text)
  local lease, seats, passes, queue, look, more = string.match(text, '^(%d+) (%d+) (%d) (%d) (%d+)(.*)')
  local at, previous, expires, rerun, zone, schedule = string.match(more, '^ (%d+) (%d+) (%d+) (%d) (%S+) (.*)')
  return {
    token = token, value = token .. since, mode = parse_mode(token), lease = lease, seats = tonumber(seats),
    passes = passes == '1', queue = queue == '1', look = look,
    tick = at and {
      at = at, previous = tonumber(previous), expires = expires, rerun = rerun == '1',
      details = since .. '\n' .. zone .. '\n' .. schedule, changes = {},
    },
  }
end

-- Seats as many of a process's waiters as there is room for. Returns how many.
local function join_group(lock, members, value, token, want, may_enter)
  local mode = parse_mode(token)
  if is_owned_by(value, build_group_token(mode)) then
    redis.call('ZREMRANGEBYSCORE', members, '-inf', now_ms - 1)
  elseif may_enter and not value then
    redis.call('SET', lock, build_group_token(mode) .. since, 'PX', want.lease)
    redis.call('DEL', members)
  else
    return 0
  end
  local room = may_enter and (tonumber(mode) or math.huge) - redis.call('ZCARD', members) or 0
  local seats = 0
  while seats < want.seats do
    local member = token .. seats .. ' ' .. who
    if not redis.call('ZSCORE', members, member) then
      if room <= 0 then break end
      room = room - 1
    end
    redis.call('ZADD', members, now_ms + want.lease, member)
    seats = seats + 1
  end
  if seats > 0 then update_group_ttl(lock, members) end
  return seats
end

-- How long until the lock, or a seat in it, is free if nobody renews. Negative if unknown.
local function frees_in(lock, members, value, mode)
  if not is_owned_by(value, build_group_token(mode)) then return redis.call('PTTL', lock) end
  return (redis.call('ZRANGE', members, 0, 0, 'WITHSCORES')[2] or 0) - now_ms
end

-- Leaves the queue, and lets whoever is next have what this claim does not take.
local function step_aside(lock, value, queue, entries, token)
  local reserved = is_owned_by(value, token)
  if reserved then
    redis.call('DEL', lock)
    value = false
  end
  if leave_queue(entries, token) or (entries[1] and not value) then
    hand_over(lock, value, entries)
    save_queue(queue, entries)
  end
end

local function take(lock, queue, extra, want)
  if too_late then return FAILED, 0, 'TOOLATE the request reached Redis after its deadline' end
  if grace then return GRACE, redis.call('PTTL', KEYS[2]) end
  local token, mode = want.token, want.mode
  local record = want.tick and changed_record(extra, start_run, want)
  -- A first look has left nothing to tidy up.
  if record == false and want.look == '0' then return TICK_TAKEN end

  local value, entries = read_lock_value(lock), parse_wait_queue(known[queue])
  local theirs = value and parse_mode(value)
  if record == false then
    step_aside(lock, value, queue, entries, token)
    return TICK_TAKEN
  elseif tonumber(theirs) and theirs ~= mode and mode ~= SHARED then
    step_aside(lock, value, queue, entries, token)
    return MISMATCH, tonumber(theirs)
  end

  local may_enter = is_next(entries, token)
  local seats = 0
  if mode ~= EXCLUSIVE then
    seats = join_group(lock, extra, value, token, want, may_enter)
  elseif is_owned_by(value, token) or (may_enter and not value) then
    redis.call('SET', lock, want.value, 'PX', want.lease)
    seats = 1
  end

  if seats > 0 then
    last_fence = math.max(last_fence or 0, want.passes and fence + spare or fence)
    if record then save_record(extra, record) end
    if entries[1] then
      leave_queue(entries, token)
      if tonumber(mode) then hand_over(lock, read_lock_value(lock), entries) end -- another permit may be free
      save_queue(queue, entries)
    end
    if record and record.is_rerun then return RERUN, tonumber(record.tick_ms) end
    if seats > 1 then return SEATS, seats end
    return
  end

  local wait = frees_in(lock, extra, value, mode)
  if want.queue then
    if not value then hand_over(lock, value, entries) end
    entries[position(entries, token) or #entries + 1] =
      { token = token, lapses = now_ms + LAPSE, look = want.look, tick = want.tick and want.tick.at, who = who }
    save_queue(queue, entries)
  else
    step_aside(lock, value, queue, entries, token)
  end
  return OCCUPIED, wait, theirs and value or ''
end

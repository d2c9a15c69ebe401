
-- Releasing, which also withdraws a claim that may have been queued or granted.
-- Terms: '' or '<linger> <first seat> <last seat>', and for a tick ' <outcome> <duration>'.

local function parse_release(token, text)
  local linger, first, last, more = string.match(text == '' and '0 0 0' or text, '^(%d+) (%d+) (%d+)(.*)')
  local outcome, took = string.match(more, '^ (%a+) (%d+)')
  return {
    token = token, mode = parse_mode(token), linger = linger, first = tonumber(first), last = tonumber(last),
    tick = outcome and { outcome = outcome, took = took, changes = {} },
  }
end

local function release(lock, queue, extra, want)
  local token, mode, linger = want.token, want.mode, want.linger
  local value, lingers = read_lock_value(lock), linger ~= '0'
  local owned = is_owned_by(value, token)
  -- Once a script has sent a write, Redis lets it go on writing even when out of memory.
  if owned then redis.call('DEL', lock) else redis.call('PEXPIRE', queue, LAPSE) end

  -- What lingers for min_hold gets another token, so that a late renewal cannot prolong it.
  if owned then
    value = lingers and 'rl1:kept:0:' .. mode .. ';' .. string.sub(value, #token + 1)
    if value then redis.call('SET', lock, value, 'PX', linger) end
  elseif mode ~= EXCLUSIVE and is_owned_by(value, build_group_token(mode)) then
    redis.call('ZREMRANGEBYSCORE', extra, '-inf', now_ms - 1)
    for seat = want.first, want.last do
      if redis.call('ZREM', extra, token .. seat .. ' ' .. who) == 1 then
        owned = true
        if lingers then redis.call('ZADD', extra, now_ms + linger, token .. seat .. 'kept ' .. who) end
      end
    end
    value = update_group_ttl(lock, extra) and value
  end
  local record = want.tick and changed_record(extra, end_run, want)
  if record then save_record(extra, record) end

  if known[queue] then
    local entries = parse_wait_queue(known[queue])
    leave_queue(entries, token)
    hand_over(lock, value, entries)
    save_queue(queue, entries)
  end
  if not owned then return NOT_OWNER end
end

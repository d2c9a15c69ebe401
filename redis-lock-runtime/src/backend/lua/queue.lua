
-- The queue of processes that wait for a lock, and handing the lock to the first of them.

local LAPSE = 1000

local function save_queue(queue, entries)
  local text = entries[1] and cjson.encode(entries)
  if text then redis.call('SET', queue, text, 'PX', LAPSE) else redis.call('DEL', queue) end
  known[queue] = text
end

local function position(entries, token)
  for index, entry in ipairs(entries) do
    if entry.token == token then return index end
  end
end

local function leave_queue(entries, token)
  local index = position(entries, token)
  return index and table.remove(entries, index)
end

local function notify(lock, entry, verb)
  local client, serial = string.match(entry.token, '^rl1:(%w+):(%d+):')
  -- A user without channel rights still looks every wait_ms.
  redis.pcall('PUBLISH', channels .. client, table.concat({ verb, serial, entry.tick or '-', lock }, ' '))
end

-- Whether nobody is ahead of a claim. Readers are not in each other's way.
local function is_next(entries, token)
  local reader = parse_mode(token) == SHARED
  for _, entry in ipairs(entries) do
    if entry.token == token then return true end
    if not reader or parse_mode(entry.token) ~= SHARED then return false end
  end
  return true
end

-- Reserves a free lock for the first waiter, until its entry would have lapsed. Readers and
-- waiters for a permit are only told to look: their place in the queue keeps others out.
local function hand_over(lock, value, entries)
  local first = entries[1]
  if not first or grace then return end
  local mode = parse_mode(first.token)
  if mode == EXCLUSIVE and not value then
    table.remove(entries, 1)
    local reserved = string.format('%s%d %s', first.token, now_ms, first.who)
    redis.call('SET', lock, reserved, 'PX', first.lapses - now_ms)
    last_fence = fence + spare
    notify(lock, first, string.format('offer %s %d %d', first.look, fence, spare))
  elseif not value or is_owned_by(value, build_group_token(mode)) then
    for _, entry in ipairs(entries) do
      if not is_next(entries, entry.token) then break end
      notify(lock, entry, 'look')
    end
  end
end

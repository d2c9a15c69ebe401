
-- The acquisitions of a batch that need only SET NX.

local grace = found[2]
-- An acquisition that its sender has given up on would leave a lock that nobody releases.
local too_late = now_ms > tonumber(not_after)
local since = string.format('%d %s', now_ms, who)

-- The keys of a batch differ, so one fence serves them all. Spare ones, for passing a lock on
-- within a process, stay close to the clock: after data loss the clock alone must exceed them.
local fence = get_next_fence(found[1])
local spare = math.max(0, math.min(63, now_us + 500 - fence))
-- Replicas acknowledge only writes, so with replicas every batch writes.
local last_fence = replicated and fence

-- Takes all the locks of a run or none, which costs Redis less than a SET for each.
local function set_all(first, last, value, lease)
  local args, size = {}, 0
  for op = first, last do
    if found[QUEUES + op] then return false end
    args[size + 1], args[size + 2], size = KEYS[LOCKS + op], value, size + 2
  end
  if pcall_redis('MSETNX', unpack(args)) ~= 1 then return false end
  for op = first, last do
    if pcall_redis('PEXPIRE', KEYS[LOCKS + op], lease) ~= 1 then
      -- An ACL forbids it, and no lock may be left without a lease.
      redis.call('DEL', unpack(KEYS, LOCKS + first, LOCKS + last))
      return false
    end
  end
  return true
end

while done < count do
  local lease, passes = string.match(ARGV[run + 2], '^(%d+) 0 (%d) %d %d+$')
  local value, plain = ARGV[run + 1] .. since, lease and not grace and not too_late
  local last = done + ARGV[run]
  local granted = plain and last - done > 3 and set_all(done + 1, last, value, lease)
  if not granted then
    for op = done + 1, last do
      local set = plain and not found[QUEUES + op] and pcall_redis('SET', KEYS[LOCKS + op], value, 'NX', 'PX', lease)
      if set and set.ok then granted = true else rest[#rest + 1] = op end
    end
  end
  if granted then last_fence = passes == '1' and fence + spare or last_fence or fence end
  run, done = run + 3, last
end

local function finish()
  -- Out of memory this fails only if nothing was written before it, so when nothing was granted.
  if last_fence then pcall_redis('SET', KEYS[1], string.format('%d', last_fence)) end
  if not reply[3] and (last_fence or fence) == fence then return fence end
  reply[1], reply[2] = fence, spare
  return reply
end
if not rest[1] then return finish() end

-- The queues and tick records of the operations that are left, as they now stand.
local known = {}

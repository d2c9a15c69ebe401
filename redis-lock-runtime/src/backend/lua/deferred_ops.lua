
-- The operations that the first parts left over. One that fails does not fail the others.

local extra = LOCKS + count
for _, op in ipairs(rest) do known[KEYS[QUEUES + op]] = found[QUEUES + op] end
if KEYS[extra + 1] then
  for index, text in ipairs(redis.call('MGET', unpack(KEYS, extra + 1))) do known[KEYS[extra + index]] = text end
end

local want
run, done = 4, 0
for _, op in ipairs(rest) do
  while done < op do
    run, want = run + 3, nil
    done = done + ARGV[run]
  end
  want = want or (op <= releases and parse_release or parse_take)(ARGV[run + 1], ARGV[run + 2])
  local has_extra = want.tick or want.mode ~= EXCLUSIVE
  if has_extra then extra = extra + 1 end
  local ok, code, number, text = pcall(op <= releases and release or take,
    KEYS[LOCKS + op], KEYS[QUEUES + op], has_extra and KEYS[extra], want)
  if not ok then code, number, text = FAILED, 0, type(code) == 'table' and code.err or tostring(code) end
  if code then
    local size = #reply
    reply[size + 1], reply[size + 2], reply[size + 3] = op * 10 + code, number, text
  end
end
return finish()

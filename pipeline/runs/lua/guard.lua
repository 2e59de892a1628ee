-- Shared by the scripts that write to a run. KEYS[1] is the run's hash, and ARGV starts with the
-- run's id, the owner's term and the learner's fence (0 for a writer that is not the learner).
-- Invariant: only the newest owner's processes, and of its learners only the newest, may write.

local function refusal()
  local id, term, fence = unpack(redis.call('HMGET', KEYS[1], 'id', 'term', 'fence'))
  if id ~= ARGV[1] or term ~= ARGV[2] then
    return redis.error_reply('SUPERSEDED The run was deleted, or another command has resumed it.')
  end
  local own, newest = tonumber(ARGV[3]), tonumber(fence or 0)
  if own > newest then  -- A failover or a torn write has lost this learner's claim.
    redis.call('HSET', KEYS[1], 'fence', own)
  elseif own > 0 and own < newest then
    return redis.error_reply('SUPERSEDED Another learner has taken over.')
  end
end

local function now_ms()
  local clock = redis.call('TIME')
  return clock[1] * 1000 + math.floor(clock[2] / 1000)
end

local function text(number)
  return string.format('%.0f', number)
end

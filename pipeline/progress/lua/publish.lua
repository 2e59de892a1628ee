#!lua flags=allow-oom
-- Numbers an event, stores it and publishes it.
--
-- KEYS: run, latest, history
-- ARGV: run id, term, channel, state, progress, the totals that progress refers to,
--       environment steps, the rest of the event as JSON, least milliseconds since the last
--       event, most events in the history

local run, latest, history = KEYS[1], KEYS[2], KEYS[3]
local state, progress, totals, env_steps = ARGV[4], tonumber(ARGV[5]), ARGV[6], tonumber(ARGV[7])
local ended = state ~= 'starting' and state ~= 'running'

local id, term, seq, closed, last_progress, last_totals, last_steps, last_ms, stride = unpack(
  redis.call('HMGET', run, 'id', 'term', 'seq', 'closed', 'progress', 'totals', 'event_steps',
    'event_ms', 'history_stride'))
if id ~= ARGV[1] or term ~= ARGV[2] then
  return redis.error_reply('SUPERSEDED The run was deleted, or another command has resumed it.')
end

local clock = redis.call('TIME')
local now_ms = clock[1] * 1000 + math.floor(clock[2] / 1000)
-- The learner and the owner both publish, and one may have read the counters before the other.
local overtaken = not ended and env_steps < tonumber(last_steps or 0)
local too_soon = math.abs(now_ms - tonumber(last_ms or 0)) < tonumber(ARGV[9])
if closed or overtaken or too_soon then
  return 0
end
if totals == last_totals then
  progress = math.max(progress, tonumber(last_progress))
end

seq, stride = tonumber(seq) + 1, tonumber(stride or 1)
local event = string.format('{"seq":%.0f,"time":%.3f,"progress":%.6f,%s',
  seq, now_ms / 1000, progress, string.sub(ARGV[8], 2))
redis.call('HSET', run, 'seq', string.format('%.0f', seq), 'progress', progress, 'totals', totals,
  'event_steps', ARGV[7], 'event_ms', string.format('%.0f', now_ms))
if ended then
  redis.call('HSET', run, 'closed', 1)
end
redis.call('SET', latest, event)
redis.call('PUBLISH', ARGV[3], event)

-- A full history drops every second event and takes new ones half as often, so it always spans
-- the whole run.
if ended or seq % stride == 0 then
  redis.call('XADD', history, string.format('%.0f-0', seq), 'event', event)
  if redis.call('XLEN', history) > tonumber(ARGV[10]) then
    local entries = redis.call('XRANGE', history, '-', '+')
    -- In place: while its slot migrates, a key that a script has deleted cannot be written again.
    for index = 2, #entries - 1, 2 do
      redis.call('XDEL', history, entries[index][1])
    end
    redis.call('HSET', run, 'history_stride', stride * 2)
  end
end
return seq

#!lua
-- Stores rows, scores their chunks, evicts the oldest rows and updates the counters, in one step.
--
-- KEYS: state, scores, masses, rows, order, tail, writers
-- ARGV: writer id, sequence number, environment steps, records, masses ('' for a current
--       maximum), the writer's term (0 for none), then the frames, if any. Rows with frames are
--       exactly one chunk.
-- Returns {tail's id, its first new slot, rows that went into it, first new chunk's id}.

--#include masses

local state, scores, masses, rows, order, tail, writers = unpack(KEYS)
local writer, sequence, records, packed = ARGV[1], tonumber(ARGV[2]), ARGV[4], ARGV[5]
local term, frame_count = tonumber(ARGV[6]), #ARGV - 6

local stored = redis.call('HMGET', state, 'capacity', 'chunk_rows', 'record_bytes',
  'last_id', 'tail_server', 'term')
if not stored[1] then
  return redis.error_reply('SUPERSEDED The replay was deleted.')
elseif term > 0 and term < tonumber(stored[6] or 0) then
  return redis.error_reply('SUPERSEDED Another command has resumed the run.')
end
local capacity, chunk_rows, width = tonumber(stored[1]), tonumber(stored[2]), tonumber(stored[3])
local last_id, tail_server = tonumber(stored[4]), stored[5]
local count = #records / width

-- A call that is sent again after a lost reply gets the same reply, and stores nothing.
local previous = redis.call('HGET', writers, writer)
if previous then
  local seen, tail_id, slot, appended, first_id = struct.unpack('<ddddd', previous)
  if seen >= sequence then
    return {tail_id, slot, appended, first_id}
  end
end

-- The mass for rows that come without a priority: the largest in the chunk with the top score.
local function current_maximum()
  local top = redis.call('ZRANGE', scores, -1, -1)[1]
  if not top then
    return 1
  end
  local chunk = redis.call('HGET', masses, top)
  local largest = math.max(unpack(read_masses(chunk, #chunk / 4), 1, #chunk / 4))
  -- If every row has the least mass, which stands for a priority of 0, new rows get 1.
  return largest > 2e-30 and largest or 1
end

local function set_masses(id, chunk)
  redis.call('HSET', masses, id, chunk)
  redis.call('ZADD', scores, sum(read_masses(chunk, #chunk / 4), #chunk / 4), id)
end

-- The server's run id, which differs after a restart or a failover. A user who may not call INFO
-- always gets the same constant.
local function server_id()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and string.match(info, 'run_id:(%x+)') or 'unknown'
end

-- Moves the records of the open chunk, the tail, to those of the closed chunks.
local function close_tail()
  redis.call('HSET', rows, id_text(last_id), redis.call('GET', tail))
  -- The key is emptied and not deleted. While a cluster moves this slot, a script that touches a
  -- missing key dies half done.
  redis.call('SET', tail, '')
  redis.call('HDEL', state, 'tail_server')
end

-- Appends as many of the new rows to the tail as fit. Returns the first slot written, and the
-- number of rows.
local function fill_tail()
  -- A restarted server may have lost the tail's last rows, whose keys must not be given again.
  if tail_server ~= server_id() then
    close_tail()
    return 0, 0
  end
  local id = id_text(last_id)
  local chunk = redis.call('HGET', masses, id)
  local slot = #chunk / 4
  local taken = math.min(count, chunk_rows - slot)
  redis.call('APPEND', tail, string.sub(records, 1, taken * width))
  set_masses(id, chunk .. string.sub(packed, 1, taken * 4))
  if slot + taken == chunk_rows then
    close_tail()
  end
  return slot, taken
end

-- The id for a new chunk. Ids follow the clock, at 128 to a millisecond since 2020, so that a
-- server which lost its newest chunks does not use their ids again. They also tell a chunk's age.
local function next_id()
  local now = redis.call('TIME')
  return math.max(last_id + 1, math.floor((now[1] - 1577836800) * 128000 + now[2] * 0.128))
end

-- Stores the new rows from `first` up to `last` as a chunk. One that has room left and no frames
-- becomes the tail.
local function add_chunk(number, first, last)
  local id = id_text(number)
  local chunk = string.sub(records, first * width + 1, last * width)
  if last - first == chunk_rows or frame_count > 0 then
    redis.call('HSET', rows, id, chunk)
  else
    redis.call('SET', tail, chunk)
    redis.call('HSET', state, 'tail_server', server_id())
  end
  for frame = 1, frame_count do
    redis.call('HSET', rows, id .. ':' .. (frame - 1), ARGV[6 + frame])
  end
  set_masses(id, string.sub(packed, first * 4 + 1, last * 4))
  redis.call('RPUSH', order, id)
end

local function drop_chunk(id)
  redis.call('LPOP', order)
  redis.call('ZREM', scores, id)
  redis.call('HDEL', masses, id)
  redis.call('HDEL', rows, id)
  local frame = 0
  while redis.call('HDEL', rows, id .. ':' .. frame) == 1 do
    frame = frame + 1
  end
end

-- Evicts the `excess` oldest rows. An evicted row keeps its slot, with a mass of 0, until its whole
-- chunk goes.
local function evict(excess)
  local gone = tonumber(redis.call('HGET', state, 'head_evicted'))
  while excess > 0 do
    local id = redis.call('LINDEX', order, 0)
    local chunk = redis.call('HGET', masses, id)
    local left = #chunk / 4 - gone
    if left <= excess then
      drop_chunk(id)
      gone, excess = 0, excess - left
    else
      gone, excess = gone + excess, 0
      set_masses(id, string.rep('\0', gone * 4) .. string.sub(chunk, gone * 4 + 1))
    end
  end
  redis.call('HSET', state, 'head_evicted', gone)
end

if packed == '' then
  packed = string.rep(struct.pack('<f', current_maximum()), count)
end

local tail_id, slot, appended = last_id, 0, 0
if tail_server and count > 0 then
  slot, appended = fill_tail()
end
local first_id = next_id()
for first = appended, count - 1, chunk_rows do
  last_id = first_id + (first - appended) / chunk_rows
  add_chunk(last_id, first, math.min(first + chunk_rows, count))
end
redis.call('HSET', state, 'last_id', id_text(last_id))

redis.call('HINCRBY', state, 'env_steps', ARGV[3])
local inserted = redis.call('HINCRBY', state, 'inserted', count)
local excess = inserted - redis.call('HGET', state, 'evicted') - capacity
if excess > 0 then
  evict(excess)
  redis.call('HINCRBY', state, 'evicted', excess)
end

redis.call('HSET', writers, writer,
  struct.pack('<ddddd', sequence, tail_id, slot, appended, first_id))
return {tail_id, slot, appended, first_id}

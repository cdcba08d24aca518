package openflow

import "time"

// QueueStatsRequest asks about a queue or QueueAll, of a port or PortAny.
type QueueStatsRequest struct {
	Port  Port
	Queue uint32
}

// QueueStats is a queue's counters.
type QueueStats struct {
	Port                         Port
	Queue                        uint32
	TxBytes, TxPackets, TxErrors uint64
	Duration                     time.Duration
}

// QueueStatsReply answers a QueueStatsRequest.
type QueueStatsReply struct{ Queues []QueueStats }

// QueueConfigRequest asks for the queues of a port or PortAny. Before 1.4, Queue is QueueAll.
type QueueConfigRequest QueueStatsRequest

// QueueConfig names a queue.
type QueueConfig struct {
	Port  Port
	Queue uint32
}

// QueueConfigReply answers a QueueConfigRequest.
type QueueConfigReply struct {
	Port   Port // as in the request
	Queues []QueueConfig
}

func init() {
	defineMessage(multipart(5), AllVersions, func(r *request) Message {
		m := &QueueStatsRequest{Port: r.port(ErrQueueBadPort)}
		if r.version == V10 {
			if r.skip(2); m.Port == PortAll {
				m.Port = PortAny
			}
		}
		m.Queue = r.u32()
		return m
	})
	defineMessage(standard(22), between(V10, V13), func(r *request) Message {
		if r.version == V10 {
			return &QueueConfigRequest{Port16(uint16(r.u32() >> 16)), QueueAll}
		}
		return &QueueConfigRequest{r.paddedPort(ErrQueueBadPort), QueueAll}
	})
	defineMessage(multipart(15), since(V14), func(r *request) Message { return &QueueConfigRequest{r.port32(ErrQueueBadPort), r.u32()} })
}

func (m *QueueStatsReply) encode(e *encoder) {
	replyWith(e, m.Queues, func(s *QueueStats, e *encoder, _ int) {
		if e.version >= V14 {
			e.u16(48).pad(6)
		}
		if e.port(s.Port); e.version == V10 {
			e.pad(2)
		}
		if e.u32(s.Queue).u64(s.TxBytes).u64(s.TxPackets).u64(s.TxErrors); e.version >= V13 {
			e.duration(s.Duration)
		}
	})
}

func (m *QueueConfigReply) encode(e *encoder) {
	if e.version >= V14 {
		replyWith(e, m.Queues, func(q *QueueConfig, e *encoder, _ int) { e.port(q.Port).u32(q.Queue).u16(16).pad(6) })
		return
	}
	e.startReply().port(m.Port).align(e.message)
	for _, q := range m.Queues {
		switch {
		case e.room() < 16:
		case e.version < V12:
			e.u32(q.Queue).u16(8).pad(2)
		default:
			e.u32(q.Queue).port(q.Port).u16(16).pad(6)
		}
	}
	e.finish()
}

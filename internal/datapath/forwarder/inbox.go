package forwarder

import (
	"context"
	"runtime"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// inbox reads the two rings of each worker.
type inbox struct {
	readers []datapath.Reader // a worker's misses, then its upcalls
	turn    int               // the reader that goes first, so that a flood on one starves no other
	key     flow.Key
}

func (f *flows) Poll(h datapath.Handler, limit int) (handled int) {
	if s := f.current.Load(); s != f.session {
		h.Reset()
		f.attach(s)
		return 1
	}
	in, workers := &f.inbox, f.session.memory.UsedWorkers()
	for i := len(in.readers) / 2; i < len(workers); i++ {
		w := &workers[i]
		in.readers = append(in.readers, datapath.NewReader(w.Misses[:], &w.MissHead, &w.MissTail), datapath.NewReader(w.Upcalls[:], &w.UpcallHead, &w.UpcallTail))
	}
	for range in.readers {
		if handled == limit {
			break
		}
		in.turn = (in.turn + 1) % len(in.readers)
		reader := &in.readers[in.turn]
		if !reader.Ready() {
			continue
		}
		for oldest := workers[in.turn/2].OldestParked.Load(); handled < limit && reader.Ready(); handled++ {
			kind, message := reader.Next()
			in.deliver(h, kind, message, oldest)
		}
		reader.Done()
	}
	return handled
}

func (in *inbox) deliver(h datapath.Handler, kind datapath.Kind, message []uint64, oldestParked uint64) {
	if kind == datapath.KindUpcall {
		cookie, frame := datapath.GetPacket(message, &in.key)
		h.Upcall(cookie, &in.key, frame)
		return
	}
	miss, key := datapath.Split[datapath.MissMessage](message)
	// An older packet has left already, by the megaflow of another.
	if _, n := miss.Ticket.Split(); n >= oldestParked {
		datapath.GetKey(key, &in.key)
		h.Miss(miss.Ticket, &in.key, int(miss.Length))
	}
}

func (f *flows) Wait(ctx context.Context) error {
	s := f.attached.Load()
	defer runtime.KeepAlive(s)
	s.memory.PollBell.Arm()
	defer s.memory.PollBell.Disarm()
	workers := s.memory.UsedWorkers()
	for i := range workers {
		if w := &workers[i]; w.MissHead.Load() != w.MissTail.Load() || w.UpcallHead.Load() != w.UpcallTail.Load() {
			return ctx.Err()
		}
	}
	// Each failure of these calls is a reason to return: ctx has ended, or the session was replaced.
	_ = s.poll.SetReadDeadline(time.Time{})
	defer context.AfterFunc(ctx, func() { _ = s.poll.SetReadDeadline(time.Now()) })()
	var count [8]byte
	_, _ = s.poll.Read(count[:])
	return ctx.Err()
}

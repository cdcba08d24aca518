package conntrack

import "testing"

func TestABypassHoldsWhileItsConnectionIsAsItWas(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		forth := s.path(s.client, 1000, s.server, 80)
		peek := func(request Request, frame []byte) (Bypass, bool) { return r.worker.Peek(&request, parsed(frame)) }
		data, marking := forth.tcp("A", 101, 501, "data"), Request{Commit: true, Mark: 1, MarkMask: 1}
		for _, frame := range [][]byte{forth.tcp("S", 100, 0, ""), forth.back().tcp("SA", 500, 101, ""), forth.tcp("A", 101, 501, "")} {
			if _, ok := peek(look, data); ok {
				r.Fatal("a connection has a bypass before it is established")
			}
			r.pass(commit, parsed(frame))
		}
		for name, c := range map[string]struct {
			Request
			frame []byte
		}{
			"a FIN": {look, forth.tcp("FA", 101, 501, "")}, "a new mark": {marking, data}, "another zone": {Request{Zone: 1}, data},
			"a helper": {Request{Commit: true, Helper: FTP}, data}, "a forced reply": {Request{Commit: true, Force: true}, forth.back().tcp("A", 501, 101, "")},
		} {
			if _, ok := peek(c.Request, c.frame); ok {
				r.Errorf("%s has a bypass", name)
			}
		}

		peeked, tracked := parsed(data), parsed(data)
		there, ok := r.worker.Peek(&look, peeked)
		if r.pass(look, tracked); !ok || peeked.Key != tracked.Key {
			r.Fatalf("Peek gives %v and %s, and Track %s", ok, stateOf(peeked), stateOf(tracked))
		}
		const far = 1 << 30
		back, _ := peek(look, forth.back().tcp("A", 501, 105, ""))
		r.worker.Follow(&back, &Progress{End: 501, Ack: far, Window: 1000})
		if bounds, holds := r.worker.Follow(&there, &Progress{End: far, Ack: 501, Window: 1000}); !holds || bounds.Seq != far || bounds.Ack != 501 {
			r.Errorf("the bypass holds: %v, within %+v", holds, bounds)
		}
		if state := r.pass(marking, parsed(forth.tcp("A", far, 501, "more"))); state != stateOf(tracked) {
			r.Errorf("the next segment is %s", state)
		}
		if _, holds := r.worker.Follow(&there, nil); holds {
			r.Error("a bypass outlasts a change of the mark")
		}
		there, _ = peek(look, data)
		r.Flush(new(Filter))
		if _, holds := r.worker.Follow(&there, nil); holds {
			r.Error("a bypass outlasts its connection")
		}
	})
}

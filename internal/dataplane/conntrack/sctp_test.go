package conntrack

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

const (
	chunkCookieEcho = 10
	chunkCookieAck  = 11
)

// tagged makes a packet of one chunk, whose value begins as an INIT's does.
func (p path) tagged(tag uint32, chunk, flags byte, initiate uint32) []byte {
	header := &layers.SCTP{SrcPort: layers.SCTPPort(p.from.Port()), DstPort: layers.SCTPPort(p.to.Port()), VerificationTag: tag}
	body := []byte{chunk, flags, 0, 20, 19: 0}
	binary.BigEndian.PutUint32(body[4:], initiate)
	return p.frame(layers.IPProtocolSCTP, header, gopacket.Payload(body))
}

func TestSCTPVerificationTags(t *testing.T) {
	const out, back, reflected = false, true, 1
	type step struct {
		back         bool
		tag          uint32
		chunk, flags byte
		initiate     uint32
		valid        bool
	}
	// The client is to be sent tag 1, and the server tag 2.
	opened := func(then ...step) []step {
		return append([]step{
			{out, 0, chunkInit, 0, 1, true}, {back, 1, chunkInitAck, 0, 2, true},
			{out, 2, chunkCookieEcho, 0, 0, true}, {back, 1, chunkCookieAck, 0, 0, true},
		}, then...)
	}
	for name, steps := range map[string][]step{
		"each direction has its tag": opened(
			step{out, 2, chunkData, 0, 0, true}, step{out, 1, chunkData, 0, 0, false}, step{back, 0, chunkData, 0, 0, false},
			step{back, 9, chunkAbort, 0, 0, false}, step{back, 1, chunkAbort, reflected, 0, false}, step{back, 2, chunkAbort, reflected, 0, true}),
		"an answer must fit its INIT": {
			{out, 7, chunkInit, 0, 1, false}, {out, 0, chunkInit, 0, 1, true}, {back, 9, chunkInitAck, 0, 2, false}, {back, 1, chunkAbort, 0, 0, true},
		},
		"a repeated INIT gets two answers": {
			{out, 0, chunkInit, 0, 1, true}, {out, 0, chunkInit, 0, 1, true}, {back, 1, chunkInitAck, 0, 2, true}, {back, 1, chunkInitAck, 0, 3, true},
			{out, 2, chunkCookieEcho, 0, 0, true}, {out, 3, chunkData, 0, 0, false},
		},
		"one side alone changes nothing": opened(
			step{back, 0, chunkInit, 0, 9, true}, step{back, 9, chunkInitAck, 0, 9, false}, step{back, 9, chunkAbort, reflected, 0, false},
			step{back, 9, chunkHeartbeat, 0, 0, true}, step{back, 9, chunkHeartbeatAck, 0, 0, false}, step{out, 2, chunkHeartbeatAck, 0, 0, true},
			step{back, 9, chunkData, 0, 0, false}, step{back, 1, chunkData, 0, 0, true}, step{out, 2, chunkData, 0, 0, true}),
		"a restart": opened(
			step{out, 0, chunkInit, 0, 3, true}, step{back, 3, chunkInitAck, 0, 4, true}, step{out, 4, chunkCookieEcho, 0, 0, true},
			step{back, 3, chunkCookieAck, 0, 0, true}, step{out, 2, chunkData, 0, 0, false}, step{back, 1, chunkData, 0, 0, false}),
		"a second path, and a restart on the first": {
			{out, 2, chunkHeartbeat, 0, 0, true}, {back, 1, chunkHeartbeatAck, 0, 0, true}, {out, 4, chunkData, 0, 0, false},
			{out, 4, chunkHeartbeat, 0, 0, true}, {back, 3, chunkHeartbeatAck, 0, 0, true}, {out, 4, chunkData, 0, 0, true}, {back, 1, chunkData, 0, 0, false},
		},
		"only one direction passes here": {{out, 2, chunkData, 0, 0, true}, {out, 0, chunkInit, 0, 3, true}, {out, 4, chunkCookieEcho, 0, 0, true}},
	} {
		t.Run(name, func(t *testing.T) {
			inBothFamilies(t, func(r *rig, s site) {
				for i, step := range steps {
					p := s.path(s.client, 1000, s.server, 2905)
					if step.back {
						p = p.back()
					}
					if state := r.pass(commit, parsed(p.tagged(step.tag, step.chunk, step.flags, step.initiate))); (state != "inv") != step.valid {
						r.Fatalf("step %d, %+v, is %s", i, step, state)
					}
				}
			})
		})
	}
}

func TestABlindAbortDoesNotEndAnAssociation(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		p := s.path(s.client, 1000, s.server, 2905)
		r.expect(commit, p.tagged(2, chunkData, 0, 0), "new")
		r.expect(look, p.back().tagged(1, chunkData, 0, 0), "est|rpl")
		r.expect(look, p.back().tagged(9, chunkAbort, 0, 0), "inv")
		r.wait(time.Minute)
		r.expect(look, p.back().tagged(1, chunkAbort, 0, 0), "est|rpl")
		r.wait(time.Minute)
		r.expect(look, p.tagged(2, chunkData, 0, 0), "new")
	})
}

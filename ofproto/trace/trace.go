// Package trace follows a packet through the pipeline and the forwarder's actions, and tells what becomes of it.
package trace

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/probe"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

const (
	// Usage gives the arguments of Trace.
	Usage = "[--brief] [--read-only] {bridge flow | datapath_flow} [--generate | packet]"
	// maxTracePasses bounds the lookups that are followed, which clones can multiply.
	maxTracePasses = 100

	tcpSYN, tcpACK = 0x02, 0x10
)

// Switch traces packets. Its methods need the slow path's lock.
type Switch struct {
	*bridge.Switch
	// Rehearse lets traces run actions.
	Rehearse func(vlans int, madeUp bool) (datapath.Rehearsal, error)
}

// request is a packet to trace.
type request struct {
	bridge *bridge.Bridge
	key    flow.Key    // as the pipeline sees it
	given  *flow.Match // what the operator said of it, unless that was a frame or a datapath key
	frame  []byte      // nil to make one up
	// flagless says that it is TCP, and that nothing says what it means to its connection.
	flagless        bool
	brief, accounts bool
	assumed         string // the values that assume has put in key
}

// assume gives typical values to the wanted fields that the operator left out.
func (r *request) assume(wanted func(flow.FieldID) bool) {
	if r.given != nil {
		r.key, r.assumed = probe.Complete(r.given, wanted)
	}
}

// Explain serves "dpdkswitchd trace", which is for people. It changes nothing.
func (s *Switch) Explain(args []string) (string, error) {
	r, err := s.parseTrace(args)
	if err != nil {
		return "", err
	}
	r.assume(func(flow.FieldID) bool { return true })
	t, err := s.followAnyFlags(*r)
	if err != nil {
		return "", err
	}
	if r.brief {
		return t.verdict(), nil
	}
	return t.verdict() + "\n" + t.story.String(), nil
}

// Trace serves ofproto/trace, which programs read too. Given a frame, or told to make
// one, it also lets the pipeline count it and learn from it. It never sends the frame.
func (s *Switch) Trace(args []string) (string, error) {
	r, err := s.parseTrace(args)
	if err != nil {
		return "", err
	}
	t, err := s.followAnyFlags(*r)
	if err != nil {
		return "", err
	}
	if r.accounts {
		result, _ := r.bridge.Pipeline.Trace(&t.key, s.Now())
		s.Cache.Account(result, len(t.frame), s.Now())
	} else if !t.delivered && r.key.EthSrc == r.key.EthDst {
		// Scripts count on zeros for what they leave out, but NORMAL drops a frame that is addressed to its sender.
		r.assume(func(id flow.FieldID) bool { return id == flow.FieldEthSrc })
		if other, err := s.followAnyFlags(*r); err == nil && other.delivered {
			t = other
		}
	}
	if r.brief {
		return t.verdict(), nil
	}
	return asRemarks(t.verdict()) + "\n" + t.story.String(), nil
}

func (s *Switch) followAnyFlags(r request) (*tracer, error) {
	t, err := s.follow(&r)
	if err == nil && r.flagless && t.tracked {
		t, err = s.followWithFlags(&r)
	}
	if err == nil && r.assumed != "" {
		t.remarks = append(t.remarks, "what is left out is taken to be "+r.assumed)
	}
	return t, err
}

// followWithFlags follows a TCP packet as a part of its connection, or else as the start of one.
func (s *Switch) followWithFlags(r *request) (*tracer, error) {
	r.key.TCPFlags.Set(tcpACK)
	t, err := s.follow(r)
	meaning := "ack, as it has a connection"
	if err == nil && !t.connected {
		r.key.TCPFlags.Set(tcpSYN)
		t, err = s.follow(r)
		meaning = "syn, as it has no connection"
	}
	if err == nil {
		t.remarks = append(t.remarks, "tcp_flags is taken to be "+meaning)
	}
	return t, err
}

func (s *Switch) parseTrace(args []string) (r *request, err error) {
	s.CatchUp()
	r = new(request)
	readOnly := false
	var words []string
	for _, arg := range args {
		switch {
		case arg == "--brief":
			r.brief = true
		case arg == "--read-only":
			readOnly = true
		case arg == "--generate" || arg == "-generate":
			r.accounts = true
		case strings.HasPrefix(arg, "--"):
			return nil, fmt.Errorf("%.40q is not implemented; the arguments are %s", arg, Usage)
		default:
			words = append(words, arg)
		}
	}
	if at := slices.IndexFunc(words, probe.IsDatapathKey); at >= 0 && s.Bridges[words[0]] == nil {
		words, err = words[at+1:], s.parseDatapathFlow(r, words[at])
	} else if len(words) < 2 {
		err = errors.New("the arguments are " + Usage)
	} else {
		words, err = words[2:], s.parseBridgeFlow(r, words[0], words[1])
	}
	if err == nil && len(words) > 0 {
		if r.frame, err = hex.DecodeString(strings.Join(strings.Fields(strings.Join(words, "")), "")); err != nil || len(r.frame) < packet.EthernetLen {
			return nil, fmt.Errorf("%.40q is not an Ethernet frame in hexadecimal", words[0])
		}
		r.key.Extract(r.frame, s.VLANs)
		r.given, r.accounts = nil, true
	}
	r.accounts = r.accounts && !readOnly
	r.flagless = r.frame == nil && flow.NeedsTCP.Holds(&r.key, nil) && r.key.TCPFlags.Get() == 0 &&
		(r.given == nil || !r.given.Has(flow.FieldTCPFlags))
	return r, err
}

func (s *Switch) parseBridgeFlow(r *request, name, text string) (err error) {
	if r.bridge, err = s.BridgeNamed(name); err != nil {
		return err
	}
	if r.given, err = (openflow.Syntax{TLV: r.bridge.Pipeline.TLV, PortByName: r.bridge.PortByName}).ParseMatch(text); err != nil {
		return fmt.Errorf("the flow to trace: %w", err)
	}
	if !r.given.Has(flow.FieldInPort) {
		r.given.Key.InPort.Set(uint32(openflow.PortAny))
	}
	r.key = r.given.Key
	return nil
}

func (s *Switch) parseDatapathFlow(r *request, text string) error {
	key, err := probe.Parse(text)
	if err != nil {
		return fmt.Errorf("the flow to trace: %w", err)
	}
	port := s.Pipeline.Device(datapath.PortID(key.InPort.Get()))
	if port == nil {
		return fmt.Errorf("the datapath has no port %d; dpctl/show lists them", key.InPort.Get())
	}
	r.bridge, r.key = s.Bridges[port.Bridge().Name], *key
	r.key.InPort.Set(uint32(port.Number))
	return nil
}

// tracer follows one packet, and every copy of it, to the end.
type tracer struct {
	s         *Switch
	rehearsal datapath.Rehearsal
	key       flow.Key // as it arrived
	frame     []byte
	flagless  bool
	passes    int

	story              strings.Builder
	ends, remarks      []string
	tracked, connected bool
	delivered          bool // some copy was not dropped
}

func (s *Switch) follow(r *request) (t *tracer, err error) {
	t = &tracer{s: s, key: r.key, frame: r.frame, flagless: r.flagless}
	if r.frame == nil {
		t.frame = r.key.Frame(0)
	}
	if t.rehearsal, err = s.Rehearse(s.VLANs, r.frame == nil); err != nil {
		return nil, err
	}
	defer t.rehearsal.Close()
	result, trace := r.bridge.Pipeline.Trace(&r.key, s.Now())
	fmt.Fprintf(&t.story, "Flow: %s\n", t.describeKey(openflow.Syntax{TLV: r.bridge.Pipeline.TLV}, r.key))
	err = t.pass(&r.key, result, trace, t.frame, 0)
	t.tracked, t.connected = t.rehearsal.Tracking()
	return t, err
}

// pass tells of one lookup, which began with key, and goes on with what its actions leave.
func (t *tracer) pass(key *flow.Key, result *xlate.Result, trace *xlate.Trace, frame []byte, depth int) error {
	t.passes++
	t.tell(key, result, trace)
	fates, err := t.rehearsal.Run(result.Key, frame, depth, result.Actions)
	if err != nil {
		return err
	}
	if len(fates) == 0 {
		t.ends = append(t.ends, "held by the connection tracker until its datagram is whole")
	}
	for _, fate := range fates {
		switch {
		case fate.Outcome != datapath.LookedUpAgain:
			t.delivered = t.delivered || fate.Outcome == datapath.Sent || fate.Outcome == datapath.SentUp
			t.ends = append(t.ends, t.describeEnd(&fate, trace))
		case t.passes >= maxTracePasses:
			t.ends = append(t.ends, fmt.Sprintf("not followed beyond %d lookups", maxTracePasses))
		default:
			result, trace := t.s.Pipeline.Trace(fate.Key, t.s.Now())
			t.tellResumption(fate.Key)
			if err := t.pass(fate.Key, result, trace, fate.Frame, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

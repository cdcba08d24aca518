package fleet

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// object is a flow, group, meter or tunnel option, as the messages that make and remove it.
type object struct {
	kind    manifest.Kind
	id      string // the same for two objects of which a bridge can hold only one
	content string // the same if they are also alike

	add, modify, remove []byte
	removeTwin          []byte // for a flow that a dump cannot tell from the one that 1.0 makes of the same text

	rank   uint32        // orders the objects of a kind for a reader
	as10   bool          // it has the meaning that OpenFlow 1.0 gives it, and no later version
	marked bool          // a flow that has Cookie
	needs  []string      // the ids of the groups and meters that it uses
	line   manifest.Line // if it comes from a file
}

func objectID(kind manifest.Kind, n uint32) string {
	return strings.ReplaceAll(kind.String(), " ", "-") + ":" + strconv.FormatUint(uint64(n), 10)
}

// settle clears what has no meaning in actions that are not shared, and returns the ids of what they use.
func settle(actions []openflow.Action) (ids []string) {
	for a := range openflow.Walk(actions) {
		switch a := a.(type) {
		case *openflow.Output:
			if a.Port != openflow.PortController {
				a.MaxLen = 0
			}
		case *openflow.Group:
			ids = append(ids, objectID(manifest.Group, a.ID))
		case *openflow.Meter:
			ids = append(ids, objectID(manifest.Meter, a.ID))
		case *openflow.Controller:
			if a.MeterID != 0 {
				ids = append(ids, objectID(manifest.Meter, a.MeterID))
			}
		}
	}
	return ids
}

// lastingFlags describe a flow; the others, only the request that made it.
const lastingFlags = ^(openflow.FlowCheckOverlap | openflow.FlowResetCounts)

const untaggedMask = 0x1fff

// word10 begins the line of a flow or group that is to be read as OpenFlow 1.0 would.
const word10 = "openflow10 "

// encoding returns the codec for an object's actions.
func encoding(c *openflow.Codec, as10 bool) *openflow.Codec {
	if !as10 {
		return c
	}
	return &openflow.Codec{Version: c.Version, TLV: c.TLV, Keep10: true}
}

// toRemoval makes a flow mod the one that removes its flow.
func toRemoval(fm *openflow.FlowMod) {
	*fm = openflow.FlowMod{Command: openflow.FlowDeleteStrict, FlowFilter: fm.FlowFilter, Priority: fm.Priority, BufferID: openflow.NoBuffer}
}

// encode returns a message that takes no more memory than it needs.
func encode(c *openflow.Codec, m openflow.Message) []byte {
	room := encodingRoom.Get().(*[]byte)
	defer encodingRoom.Put(room)
	*room = c.Append((*room)[:0], 0, m)
	return slices.Clone(*room)
}

var encodingRoom = sync.Pool{New: func() any { return new([]byte) }}

// flowID goes into ledgers, so it must not depend on the connection's version.
func flowID(c *openflow.Codec, fm *openflow.FlowMod) string {
	removal := *fm
	toRemoval(&removal)
	return removalID(encode(&openflow.Codec{Version: openflow.V15, TLV: c.TLV}, &removal))
}

func removalID(inV15 []byte) string {
	sum := sha256.Sum256(inV15)
	return "flow:" + base64.RawURLEncoding.EncodeToString(sum[:12])
}

// flowObject takes over fm. One that comes from a file gets Cookie, unless it has its own.
func flowObject(c *openflow.Codec, fm *openflow.FlowMod, fromFile, may10 bool) *object {
	o := addedFlow(c, fm, fromFile, may10)
	o.modify, o.rank, o.content = o.add, uint32(fm.Table)<<16|uint32(^fm.Priority), string(o.add)
	if o.marked || fm.Flags&^lastingFlags != 0 {
		if fm.Flags &= lastingFlags; o.marked {
			fm.NewCookie = 0
		}
		o.content = string(encode(encoding(c, o.as10), fm))
	}
	toRemoval(fm)
	if o.remove = encode(c, fm); c.Version == openflow.V15 {
		o.id = removalID(o.remove)
	} else {
		o.id = flowID(c, fm)
	}
	if tci := &fm.Match.Mask.VLANTCI; fm.Match.Key.VLANTCI.Get() == 0 && tci.Get()&untaggedMask == untaggedMask {
		tci.Set(0xffff)
		o.removeTwin = encode(&openflow.Codec{Version: c.Version, TLV: c.TLV, WholeTCI: true}, fm)
	}
	return o
}

// addedFlow is flowObject, as far as the message that adds the flow.
func addedFlow(c *openflow.Codec, fm *openflow.FlowMod, fromFile, may10 bool) *object {
	o := &object{
		kind: manifest.Flow, needs: settle(fm.Actions), as10: may10 && fm.Needs10(c.TLV),
		marked: fm.NewCookie == Cookie || fromFile && fm.NewCookie == 0,
	}
	if o.marked {
		fm.NewCookie = Cookie
	}
	o.add = encode(encoding(c, o.as10), fm)
	return o
}

// flowMaker is flowObject or addedFlow.
type flowMaker func(c *openflow.Codec, fm *openflow.FlowMod, fromFile, may10 bool) *object

func groupObject(c *openflow.Codec, g *openflow.GroupDesc, may10 bool) *object {
	as10 := may10 && g.Needs10()
	message := func(command openflow.GroupCommand, g openflow.GroupDesc) []byte {
		return encoding(c, as10).Append(nil, 0, &openflow.GroupMod{Command: command, GroupDesc: g, CommandBucket: openflow.BucketAll})
	}
	var needs []string
	for _, b := range g.Buckets {
		needs = append(needs, settle(b.Actions)...)
	}
	o := &object{
		kind: manifest.Group, needs: needs, id: objectID(manifest.Group, g.ID), rank: g.ID, as10: as10,
		add: message(openflow.GroupAdd, *g), modify: message(openflow.GroupModify, *g), remove: message(openflow.GroupDelete, openflow.GroupDesc{ID: g.ID}),
	}
	o.content = string(o.add)
	return o
}

func meterObject(c *openflow.Codec, m *openflow.MeterConfig) *object {
	message := func(command openflow.MeterCommand, m openflow.MeterConfig) []byte {
		return c.Append(nil, 0, &openflow.MeterMod{Command: command, MeterConfig: m})
	}
	for i := 0; m.Flags&openflow.MeterBurst == 0 && i < len(m.Bands); i++ {
		m.Bands[i].Burst = 0 // Open vSwitch reports the size that it chose
	}
	add := message(openflow.MeterAdd, *m)
	return &object{
		kind: manifest.Meter, id: objectID(manifest.Meter, m.ID), rank: m.ID, content: string(add),
		add: add, modify: message(openflow.MeterModify, *m), remove: message(openflow.MeterDelete, openflow.MeterConfig{ID: m.ID}),
	}
}

func optionObject(c *openflow.Codec, t flow.TLV) *object {
	add := c.Append(nil, 0, &openflow.TLVTableMod{TLVs: []flow.TLV{t}})
	return &object{
		kind: manifest.TunnelOption, id: objectID(manifest.TunnelOption, uint32(t.Index)), rank: uint32(t.Index), content: string(add),
		add: add, remove: c.Append(nil, 0, &openflow.TLVTableMod{Command: openflow.TLVDelete, TLVs: []flow.TLV{t}}),
	}
}

// text returns the object in ovs-ofctl's syntax.
func (o *object) text(c *openflow.Codec, s openflow.Syntax) string {
	if o.line.Text != "" {
		return o.line.Text
	}
	if o.as10 {
		plain := *o
		plain.as10 = false
		return word10 + plain.text(c, s)
	}
	// Open vSwitch may report a flow whose actions no longer suit its match.
	m, err := c.DecodeUnchecked([]byte(o.content))
	switch m := m.(type) {
	case *openflow.FlowMod:
		return s.FormatFlow(&openflow.FlowStats{
			Table: m.Table, Priority: m.Priority, Match: &m.Match, Cookie: m.NewCookie, IdleTimeout: m.IdleTimeout,
			HardTimeout: m.HardTimeout, Importance: m.Importance, Flags: m.Flags, Actions: m.Actions,
		})
	case *openflow.GroupMod:
		return s.FormatGroup(&m.GroupDesc)
	case *openflow.MeterMod:
		return s.FormatMeter(&m.MeterConfig)
	case *openflow.TLVTableMod:
		return openflow.FormatTLV(m.TLVs[0])
	}
	return fmt.Sprintf("# %s cannot be shown: %v", o.id, err)
}

// defaultFlow returns the flow that a standalone bridge makes for itself.
func defaultFlow(c *openflow.Codec) *object {
	fm := &openflow.FlowMod{FlowFilter: *openflow.AllFlows(), BufferID: openflow.NoBuffer, Actions: []openflow.Action{&openflow.Output{Port: openflow.PortNormal}}}
	fm.Table = 0
	return flowObject(c, fm, false, false)
}

func syntaxFor(ports map[string]openflow.Port) openflow.Syntax {
	return openflow.Syntax{Wary: true, Suggestions: slices.Sorted(maps.Keys(ports)), PortByName: func(name string) (openflow.Port, bool) {
		port, ok := ports[name]
		return port, ok
	}}
}

// compile turns a bridge's lines into objects, and adds their tunnel options to the codec's.
func compile(bridge *manifest.Row, c *openflow.Codec, ports map[string]openflow.Port) (objects []*object, err error) {
	lines := map[string]int{}
	syntax := syntaxFor(ports)
	for kind := range manifest.NumKinds {
		for _, line := range bridge.Objects[kind] {
			syntax.TLV = c.TLV
			o, err := parse(kind, line.Text, c, syntax, flowObject)
			switch {
			case err != nil:
				return nil, line.Errorf("%w", err)
			case lines[o.id] != 0:
				return nil, line.Errorf("this %v would replace the one on line %d", kind, lines[o.id])
			}
			o.line, lines[o.id], objects = line, line.Line, append(objects, o)
		}
	}
	return objects, nil
}

const bundleOverhead = 24

var errNeedsLaterVersion = errors.New("the bridge's protocols column must allow OpenFlow15 for this")

// parse also finds what the switch would refuse, for this version.
func parse(kind manifest.Kind, text string, c *openflow.Codec, s openflow.Syntax, makeFlow flowMaker) (*object, error) {
	o, err := parseText(kind, text, c, s, makeFlow)
	switch {
	case err != nil:
		return nil, err
	case len(o.add) == 0 || len(o.add) > openflow.MaxMessageLen-bundleOverhead:
		return nil, fmt.Errorf("this %v is too long for one OpenFlow message", kind)
	}
	if _, err = c.Decode(o.add); errors.Is(err, openflow.ErrMatchInconsistent) && !o.as10 {
		err = fmt.Errorf("%w; match the protocol that the action needs, or begin the line with %q to skip it for other packets", err, word10)
	}
	return o, err
}

func parseText(kind manifest.Kind, text string, c *openflow.Codec, s openflow.Syntax, makeFlow flowMaker) (*object, error) {
	text, may10 := strings.CutPrefix(text, word10)
	switch kind {
	case manifest.Flow:
		fm, err := s.ParseFlow(text)
		switch {
		case err != nil:
			return nil, err
		case fm.Table == openflow.MaxTable:
			return nil, fmt.Errorf("table %d is the switch's own; use one from 0 to %d", fm.Table, fm.Table-1)
		case fm.Importance != 0 && c.Version < openflow.V14:
			return nil, errNeedsLaterVersion
		}
		return makeFlow(c, fm, true, may10), nil
	case manifest.Group:
		m, err := s.ParseGroup(text)
		if err != nil {
			return nil, err
		} else if m.Selection.Method != "" && c.Version < openflow.V15 {
			return nil, errNeedsLaterVersion
		}
		return groupObject(c, &m.GroupDesc, may10), nil
	case manifest.Meter:
		m, err := s.ParseMeter(text)
		if err != nil {
			return nil, err
		}
		return meterObject(c, &m.MeterConfig), nil
	}
	t, err := openflow.ParseTLV(text)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(slices.Collect(c.TLV.All()), t) {
		tlv, err := c.TLV.With(t)
		if err != nil {
			return nil, fmt.Errorf("%w; a binding cannot change while it exists, so remove it first", err)
		}
		c.TLV = tlv
	}
	return optionObject(c, t), nil
}

package pipeline

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Megaflows describes the megaflows with IDs in a range, as the messages that would
// install them. It reports whether there may be higher IDs.
func (p *Pipeline) Megaflows(begin, end datapath.FlowID, visit func(*datapath.InstallMessage, []flow.Term)) (more bool) {
	var terms []flow.Term
	var message datapath.InstallMessage
	for id := begin; id < end && id <= p.highestID; id++ {
		if shelved := p.shelf.get(id); shelved != nil {
			visit(shelved, shelved.Match())
		} else if megaflow := p.megaflows[id]; megaflow != nil {
			record := &p.shared.Flows[id]
			terms = slices.AppendSeq(terms[:0], megaflow.Terms())
			message = datapath.InstallMessage{Origin: megaflow.Origin(), ID: id, Serial: record.Live, Program: record.Program, Terms: uint32(len(terms))}
			visit(&message, terms)
		}
	}
	return end <= p.highestID
}

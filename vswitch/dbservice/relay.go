package dbservice

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// RelayMethod runs a control command for a client of the database, which may be on
// another host. Its parameters are "text" or "json", the command, and the arguments.
const RelayMethod = "dpdkswitchd_control"

// TagRefused is the tag of a command's own error.
const TagRefused = "command refused"

// relayed commands reach nothing but the switch's own state, which such a client may configure anyway.
var relayed = []string{
	"version", "switch/show", "switch/busiest-flows", "switch/doctor", "switch/check-interfaces", "switch/trace", "ovs/route/show",
	"fdb/show", "fdb/add", "fdb/del", "dpctl/dump-conntrack", "dpctl/ct-get-limits", "dpctl/ct-set-limits", "dpctl/ct-del-limits",
	"dpctl/ct-get-maxconns", "dpctl/ct-set-maxconns", "dpctl/ct-get-tcp-seq-chk", "dpctl/ct-enable-tcp-seq-chk", "dpctl/ct-disable-tcp-seq-chk",
}

func (s *Service) relay(params jsonrpc.Value) ([]byte, error) {
	var words []string
	for _, word := range params.Elements() {
		words = append(words, word.Text())
	}
	if len(words) < 2 {
		return nil, ovsdb.Errorf(ovsdb.TagSyntax, "%s takes a format, a command and its arguments", RelayMethod)
	} else if !slices.Contains(relayed, words[1]) {
		return nil, ovsdb.Errorf(TagRefused, "%.60q cannot be run through the database; run it on the switch's host, with its run directory", words[1])
	}
	result, err := s.options.Commands.Encode(words[0] == "json", words[1], words[2:]...)
	if err != nil {
		return nil, ovsdb.Errorf(TagRefused, "%v", err)
	}
	return result, nil
}

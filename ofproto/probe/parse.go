package probe

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Parse reads an OpenFlow match or a datapath key. Fields that it leaves out are zero.
func Parse(text string) (key *flow.Key, err error) {
	if IsDatapathKey(text) {
		if text, err = MatchText(text); err != nil {
			return nil, err
		}
	}
	match, err := openflow.Syntax{}.ParseMatch(text)
	if err != nil {
		return nil, err
	}
	return &match.Key, nil
}

package client

import (
	"fmt"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// listener notes that the server is alive, even in the middle of a long message.
type listener struct{ *Client }

func (l listener) Read(p []byte) (int, error) {
	n, err := l.conn.Read(p)
	l.heard.Store(true)
	return n, err
}

// Probe sends an echo request after each interval of silence, and ends the connection
// if another passes. Without it, a server that is cut off is waited for for ever. Call it at most once.
func (c *Client) Probe(interval time.Duration) {
	c.running.Go(func() {
		for asked := false; ; {
			select {
			case <-c.Done():
				return
			case <-time.After(interval):
			}
			if silent := !c.heard.Swap(false); silent && asked {
				c.end(fmt.Errorf("the server did not answer a probe within %v", interval))
			} else if asked = silent; asked {
				select {
				case c.echoes <- jsonrpc.AppendRequest(nil, `"probe"`, "echo", "[]"):
				default: // the writer is stuck, which counts as silence
				}
			}
		}
	})
}

package forwarder

import (
	"context"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// CallLinks calls the forwarder's link part. That waits for no change of a port.
func (f *Forwarder) CallLinks(method string, argument, reply any) error {
	s := f.current.Load()
	defer s.killUnless("answer a call about links").Stop()
	return s.client.Call(datapath.LinkService+"."+method, argument, reply)
}

// AwaitLinks is CallLinks for a method that takes and gives nothing, and may wait for any time.
func (f *Forwarder) AwaitLinks(ctx context.Context, method string) error {
	select {
	case call := <-f.current.Load().client.Go(datapath.LinkService+"."+method, false, nil, nil).Done:
		return call.Error
	case <-ctx.Done():
		return ctx.Err()
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk/libpcap"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch/capture"
)

const wholeFrames = 1 << 16

type captureOptions struct {
	capture.Request
	target          switchFlags
	file, direction string
	drops           bool
	count           uint
}

func init() {
	var o captureOptions
	cmd := &cobra.Command{
		Use:   "capture [FILTER...]",
		Short: "Capture the frames of any port, or those that are dropped",
		Long: "Prints a line for each frame, or writes pcapng, until it is interrupted.\n" +
			"The filter has the syntax of pcap-filter(7). Forwarding never waits for a capture.",
		Example: "  dpdkswitchd capture -i vm1 -w vm1.pcapng tcp port 80\n  dpdkswitchd capture -i nic0 -w - | tcpdump -nr -\n  dpdkswitchd capture --drops",
		RunE:    func(cmd *cobra.Command, args []string) error { return o.run(cmd, strings.Join(args, " ")) },
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&o.Ports, "interface", "i", nil, "the `name` of an interface or bond; repeatable (default every device)")
	flags.StringVarP(&o.direction, "direction", "Q", "", "in, out or inout, as the switch sees it (default inout, or none with --drops)")
	flags.BoolVar(&o.drops, "drops", false, "capture dropped frames, with their reasons")
	flags.StringVarP(&o.file, "write", "w", "", "write pcapng to this `file`, or with - to standard output")
	flags.UintVarP(&o.count, "count", "c", 0, "stop after so many frames")
	flags.Uint32VarP(&o.SnapLen, "snapshot-length", "s", 0, "keep so many `bytes` of each frame in the file (default all)")
	o.target.register(cmd)
	root.AddCommand(cmd)
}

func (o *captureOptions) complete(filter string) (err error) {
	const both = datapath.Arrives | datapath.Leaves
	events, known := map[string]datapath.Event{"": 0, "in": datapath.Arrives, "out": datapath.Leaves, "inout": both}[o.direction]
	switch {
	case !known:
		return fmt.Errorf("--direction is in, out or inout, not %q", o.direction)
	case o.drops:
		events |= datapath.IsDropped
	case events == 0:
		events = both
	}
	if o.Events = events; o.SnapLen == 0 || o.SnapLen > wholeFrames || o.file == "" {
		o.SnapLen = wholeFrames
	}
	if filter != "" {
		o.Filter, err = libpcap.Compile(filter)
	}
	return err
}

func (o *captureOptions) run(cmd *cobra.Command, filter string) error {
	if err := o.complete(filter); err != nil {
		return err
	}
	s, err := o.target.one()
	if err != nil {
		return err
	} else if s.RunDir() == "" {
		return errors.New("frames are captured on the switch's own host; run this there, as in: ssh HOST dpdkswitchd capture -w - > FILE")
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	var write capture.Writer
	var file *os.File
	var frames, lost uint64
	err = capture.Run(ctx, s.RunDir(), o.Request, func(batch capture.Batch) (err error) {
		if write == nil { // only now, so that a refused capture leaves an older file alone
			if write, file, err = o.open(cmd.OutOrStdout()); err != nil {
				return err
			}
			cmd.PrintErrln("capturing")
		}
		enough := o.count > 0 && uint64(len(batch.Frames)) >= uint64(o.count)-frames
		if enough {
			batch.Frames, batch.Lost = batch.Frames[:uint64(o.count)-frames], 0
		}
		frames, lost = frames+uint64(len(batch.Frames)), lost+batch.Lost
		if err = write(batch); err == nil && enough {
			return capture.ErrEnough
		}
		return err
	})
	if write != nil {
		cmd.PrintErrf("%d frames captured, %d missed because they came too fast\n", frames, lost)
	}
	if file != nil {
		err = errors.Join(err, file.Close())
	}
	return err
}

func (o *captureOptions) open(out io.Writer) (_ capture.Writer, file *os.File, err error) {
	if o.file == "" {
		return capture.Text(out, ofproto.DescribeFrame), nil, nil
	}
	if o.file != "-" {
		if file, err = os.OpenFile(o.file, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
			return nil, nil, err
		}
		out = file
	}
	write, err := capture.Pcapng(out, o.SnapLen)
	return write, file, err
}

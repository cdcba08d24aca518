package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfile"
	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

type pktgenFlags struct {
	pktgen.Options
	trial          pktgen.Trial
	warmUp         time.Duration
	pcap           string
	zeroLoss, json bool
}

func init() {
	f := pktgenFlags{Options: pktgen.Options{RunDir: defaultRunDir(), Traffic: pktgen.DefaultTraffic()}}
	cmd := &cobra.Command{
		Use:   "pktgen --tx DEVICE [--rx DEVICE]",
		Short: "Send traffic, and measure loss, reordering and latency",
		Long:  "Send UDP traffic through a DPDK device (memif, virtio-user or a NIC), and measure what comes back.",
		Example: "  dpdkswitchd pktgen --tx net_virtio_user0,path=/var/run/openvswitch/gen --flows 1M --rate 2M\n" +
			"  dpdkswitchd pktgen --tx 0000:01:00.0 --rx 0000:01:00.1 --size imix --zero-loss --duration 60s",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context(), cmd.OutOrStdout()) },
	}
	flags, traffic := cmd.Flags(), &f.Traffic
	flags.StringVar(&f.Tx, "tx", "", "the `device` that sends, as in options:dpdk-devargs")
	flags.StringVar(&f.Rx, "rx", "", "the `device` that receives (default: the one that sends)")
	flags.IntVar(&f.RxQueues, "rx-queues", 1, "the `count` of queues to receive on")
	flags.StringVar(&f.EAL, "eal", "", "further EAL `arguments`, as in other_config:dpdk-extra")
	flags.IntVar(&f.Core, "core", -1, "the `core` to run on, or -1 for any")
	flags.DurationVar(&f.trial.Duration, "duration", 5*time.Second, "how long each trial sends")
	flags.DurationVar(&f.warmUp, "warm-up", 0, "how long to send before measuring")
	flags.Func("rate", "frames a second, a `count` such as 500k or 1.5M (default: as many as possible)", countInto(&f.trial.Rate))
	flags.Func("flows", "the `count` of flows (default 1)", countInto(&traffic.Flows))
	flags.Func("new-flows", "the `count` of frames a second that each begin a new flow", countInto(&f.trial.NewFlows))
	flags.Float64Var(&traffic.Skew, "skew", 0, "the `exponent` of Zipf's law over the flows; 0 is uniform, 1 typical")
	flags.Func("size", "frame `sizes` with the CRC, used in turn, or imix (default 64)", sizesInto(&traffic.Sizes))
	flags.TextVar(&traffic.Destinations, "dst", traffic.Destinations, "the IPv4 `prefix` of the destinations")
	flags.Func("src-mac", "the source `address` (default 02:00:00:00:00:01)", macInto(&traffic.SrcMAC))
	flags.Func("dst-mac", "the destination `address` (default 02:00:00:00:00:02)", macInto(&traffic.DstMAC))
	flags.StringVar(&f.pcap, "pcap", "", "replay this `file` unchanged, over and over; frames are then only counted")
	flags.BoolVar(&f.zeroLoss, "zero-loss", false, "search for the RFC 2544 zero-loss rate, up to --rate")
	flags.BoolVar(&f.json, "json", false, "print the result as JSON")
	_ = cmd.MarkFlagRequired("tx") // it exists
	for _, name := range []string{"flows", "new-flows", "skew", "size", "dst", "src-mac", "dst-mac"} {
		cmd.MarkFlagsMutuallyExclusive("pcap", name)
	}
	root.AddCommand(cmd)
}

func countInto[T int | float64](count *T) func(string) error {
	return func(text string) error {
		value, err := strconv.ParseFloat(strings.NewReplacer("k", "e3", "K", "e3", "M", "e6").Replace(text), 64)
		if err != nil || !(value >= 0 && value <= 1e12) {
			return errors.New("write a count such as 200, 500k or 1.5M")
		}
		*count = T(value)
		return nil
	}
}

func sizesInto(sizes *[]int) func(string) error {
	return func(text string) error {
		if *sizes = nil; strings.EqualFold(text, "imix") {
			*sizes = pktgen.IMIX
			return nil
		}
		for word := range strings.SplitSeq(text, ",") {
			size, err := strconv.Atoi(strings.TrimSpace(word))
			if err != nil {
				return errors.New("write imix, or sizes such as 64,1518")
			}
			*sizes = append(*sizes, size)
		}
		return nil
	}
}

func macInto(mac *[6]byte) func(string) error {
	return func(text string) error {
		address, err := net.ParseMAC(text)
		if err != nil || copy(mac[:], address) != len(address) {
			return errors.New("write an address such as 02:00:00:00:00:01")
		}
		return nil
	}
}

func (f *pktgenFlags) run(ctx context.Context, out io.Writer) (err error) {
	if f.trial.Duration <= 0 {
		return errors.New("--duration must be more than zero")
	}
	if f.pcap != "" {
		if err := pcapfile.Read(f.pcap, func(frame []byte) { f.Replay = append(f.Replay, bytes.Clone(frame)) }); err != nil {
			return err
		} else if f.Replay == nil {
			return fmt.Errorf("%q holds no frame", f.pcap)
		}
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	log, _, err := newLog(nil)
	if err != nil {
		return err
	}
	generator, err := pktgen.Open(ctx, f.Options, log.Named("pktgen"))
	if err != nil {
		// The drivers' remedies speak of the switch's settings.
		return errors.New(strings.NewReplacer("options:dpdk-devargs", "--tx or --rx", "other_config:dpdk-extra", "--eal", "mtu_request", "--size for an MTU").Replace(err.Error()))
	}
	defer func() { err = errors.Join(err, generator.Close()) }()
	if f.warmUp > 0 {
		generator.Run(ctx, pktgen.Trial{Duration: f.warmUp, Rate: f.trial.Rate})
	}
	if !f.zeroLoss {
		return f.print(out, generator.Run(ctx, f.trial))
	}
	search, err := pktgen.ZeroLoss(f.trial.Rate, func(rate float64) (pktgen.Report, error) {
		f.trial.Rate = rate
		r := generator.Run(ctx, f.trial)
		if !f.json {
			fmt.Fprintf(out, "trial at %.3f Mpps: %d lost\n", r.Rate(r.Offered)/1e6, r.Lost())
		}
		return r, ctx.Err()
	})
	if err != nil {
		return err
	}
	return f.print(out, search)
}

func (f *pktgenFlags) print(out io.Writer, result fmt.Stringer) error {
	if f.json {
		return json.NewEncoder(out).Encode(result)
	}
	_, err := fmt.Fprint(out, result)
	return err
}

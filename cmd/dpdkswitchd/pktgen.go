package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfile"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

type pktgenFlags struct {
	options pktgen.Options
	plan    pktgen.Plan
	traffic pktgen.Traffic
	tests   []string

	streams, pcap, html       string
	rfc2544, both, once, json bool
}

func init() {
	f := pktgenFlags{options: pktgen.DefaultOptions(), traffic: pktgen.DefaultTraffic()}
	cmd := &cobra.Command{
		Use:   "pktgen --tx DEVICE [--rx DEVICE]",
		Short: "Send traffic, and measure throughput, loss and latency",
		Long: "Send traffic through a NIC, a kernel device, memif or virtio-user, and measure what comes back.\n" +
			"The exit status is 1 if nothing does.",
		Example: "  dpdkswitchd pktgen --tx net_virtio_user0,path=/var/run/openvswitch/gen --flows 1M --rate 2M\n" +
			"  dpdkswitchd pktgen --tx 0000:01:00.0 --rx 0000:01:00.1 --rfc2544 --duration 60s --html report.html",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags, stream := cmd.Flags(), f.traffic.Flags()
	flags.SortFlags, stream.SortFlags = false, false
	f.deviceFlags(flags)
	flags.AddFlagSet(stream)
	flags.StringVar(&f.streams, "streams", "", "a YAML `file` that lists several streams, with the flags above as keys")
	flags.BoolVar(&f.both, "bidirectional", false, "also send the answers to each stream, from the receiving device")
	flags.StringVar(&f.pcap, "pcap", "", "replay this `file` unchanged, over and over; frames are then not timed")
	flags.BoolVar(&f.once, "once", false, "replay it only once")
	flags.BoolVar(&f.plan.OwnTiming, "own-timing", false, "replay it once, at the times that it gives")
	f.planFlags(flags)
	flags.BoolVar(&f.json, "json", false, "print the result as JSON")
	flags.StringVar(&f.html, "html", "", "also write this `file`, one page with tables and charts")
	_ = cmd.MarkFlagRequired("tx") // it exists
	stream.VisitAll(func(flag *pflag.Flag) { cmd.MarkFlagsMutuallyExclusive("pcap", flag.Name) })
	for _, name := range []string{"new-flows", "streams", "bidirectional", "rfc2544", "gateway", "rx-gateway"} {
		cmd.MarkFlagsMutuallyExclusive("pcap", name)
	}
	cmd.MarkFlagsMutuallyExclusive("rfc2544", "zero-loss", "send-only")
	cmd.MarkFlagsMutuallyExclusive("zero-loss", "once", "own-timing")
	cmd.MarkFlagsMutuallyExclusive("own-timing", "rate")
	cmd.MarkFlagsMutuallyExclusive("gateway", "dst-mac")
	root.AddCommand(cmd)
}

func (f *pktgenFlags) deviceFlags(flags *pflag.FlagSet) {
	o := &f.options
	flags.StringVar(&o.Tx, "tx", "", "the `device` that sends: a kernel device's name, or as in options:dpdk-devargs")
	flags.StringVar(&o.Rx, "rx", "", "the `device` that receives (default: the one that sends)")
	flags.IntVar(&o.RxQueues, "rx-queues", o.RxQueues, "the least `count` of queues to receive on")
	flags.IntSliceVar(&o.Cores, "core", o.Cores, "the `cores` to run on, each with its own queues; -1 is any")
	flags.StringVar(&o.EAL, "eal", "", "further EAL `arguments`, as in other_config:dpdk-extra")
	flags.StringVar(&o.RunDir, "rundir", defaultRunDir(), "the `directory` of the switch that a net_memif with no socket connects to")
	flags.Func("line-rate", "the `bits` a second that 100% means, such as 25G (default: the links' speed)", func(text string) error {
		var rate pktgen.Rate
		if rate.UnmarshalText([]byte(text)) != nil || rate.Unit == pktgen.PercentOfLine {
			return errors.New("write bits a second, such as 25G")
		}
		o.LineRate = rate.Value
		return nil
	})
	flags.TextVar(&o.Near.Gateway, "gateway", o.Near.Gateway, "send to the router that has this `address`")
	flags.TextVar(&o.Near.Address, "address", o.Near.Address, "a further `address` that the sending device answers for")
	flags.TextVar(&o.Far.Gateway, "rx-gateway", o.Far.Gateway, "send the way back to the router that has this `address`")
	flags.TextVar(&o.Far.Address, "rx-address", o.Far.Address, "a further `address` that the receiving device answers for")
	flags.TextVar(&o.RxMAC, "rx-mac", o.RxMAC, "the Ethernet `address` of the receiving device")
}

func (f *pktgenFlags) planFlags(flags *pflag.FlagSet) {
	p := &f.plan
	flags.Func("rate", "the `rate` each way: frames as 1.5M, bits as 10Gbps, or 50% of the line (default: as fast as possible)", func(text string) error {
		return p.Limit.UnmarshalText([]byte(text))
	})
	flags.Func("new-flows", "the `count` of frames a second that each begin a new flow", pktgen.CountInto(&p.NewFlows))
	flags.DurationVar(&p.Duration, "duration", 5*time.Second, "how long each trial sends")
	flags.DurationVar(&p.WarmUp, "warm-up", 0, "how long to send before measuring (default with --rfc2544: 1s)")
	flags.BoolVar(&p.SendOnly, "send-only", false, "expect no frame back")
	flags.BoolVar(&p.ZeroLoss, "zero-loss", false, "search for the highest rate, up to --rate, that loses no frame")
	flags.BoolVar(&f.rfc2544, "rfc2544", false, "make the tests of RFC 2544 for each --size (default 64 to 1518)")
	flags.StringSliceVar(&f.tests, "tests", pktgen.AllTests, "those `tests`; throughput is always made")
	flags.Func("loss-tolerance", "the `percent` of frames that a search lets be lost, such as 0.001% (default 0%)", func(text string) (err error) {
		number, marked := strings.CutSuffix(text, "%")
		if p.Tolerance, err = strconv.ParseFloat(number, 64); err != nil || !(p.Tolerance >= 0 && p.Tolerance < 100) || !marked && p.Tolerance != 0 {
			return errors.New("write a part below 100% with its sign, such as 0.001%")
		}
		return nil
	})
	flags.IntVar(&p.Repetitions, "repetitions", 3, "how often to search for the longest burst")
}

// complete turns the flags into options and a plan.
func (f *pktgenFlags) complete(flags *pflag.FlagSet) (err error) {
	o, p := &f.options, &f.plan
	switch {
	case p.Duration <= 0 || p.Repetitions < 1:
		return errors.New("--duration and --repetitions must be more than zero")
	case (f.once || p.OwnTiming) && f.pcap == "":
		return errors.New("--once and --own-timing are for --pcap")
	case (flags.Changed("tests") || flags.Changed("repetitions")) && !f.rfc2544:
		return errors.New("--tests and --repetitions are for --rfc2544")
	case flags.Changed("loss-tolerance") && !f.rfc2544 && !p.ZeroLoss:
		return errors.New("--loss-tolerance is for --rfc2544 and --zero-loss")
	case f.pcap != "":
		if o.Replay, err = pcapfile.ReadWhole(f.pcap); f.once || p.OwnTiming {
			if p.Frames = uint64(len(o.Replay)); !flags.Changed("duration") {
				p.Duration = math.MaxInt64
			}
		}
		return err
	}
	if f.rfc2544 {
		if err := f.planRFC2544(flags); err != nil {
			return err
		}
	}
	if o.Streams = []pktgen.Traffic{f.traffic}; f.streams != "" {
		o.Streams, err = pktgen.LoadStreams(f.streams, f.traffic)
	}
	if f.both {
		o.Streams = pktgen.BothWays(o.Streams)
	}
	return err
}

func (f *pktgenFlags) planRFC2544(flags *pflag.FlagSet) error {
	p := &f.plan
	for _, test := range f.tests {
		if !slices.Contains(pktgen.AllTests, test) {
			return spelling.Unknown(test, "a test", pktgen.AllTests)
		}
	}
	if !flags.Changed("warm-up") {
		p.WarmUp = min(time.Second, p.Duration)
	}
	switch p.Tests = append([]string{pktgen.TestThroughput}, slices.DeleteFunc(slices.Clone(f.tests), func(t string) bool { return t == pktgen.TestThroughput })...); {
	case slices.Equal(f.traffic.Sizes, pktgen.IMIX):
		p.Sizes = []int{0}
	case f.traffic.Sizes != nil:
		p.Sizes, f.traffic.Sizes = f.traffic.Sizes, nil
	default:
		p.Sizes = pktgen.RFCSizes
	}
	f.options.Sizes = p.Sizes
	return nil
}

// fit makes the plan suit the open generator.
func (f *pktgenFlags) fit(g *pktgen.Generator) {
	p := &f.plan
	p.Sizes = slices.Clone(p.Sizes)
	for i, size := range p.Sizes {
		if size != 0 {
			p.Sizes[i] = max(size, g.LeastSize())
		}
	}
	if p.Sizes = slices.Compact(p.Sizes); f.rfc2544 && p.Limit.Value == 0 && f.options.LineRate > 0 {
		p.Limit = pktgen.Rate{Value: 100, Unit: pktgen.PercentOfLine}
	}
}

func (f *pktgenFlags) run(cmd *cobra.Command) (err error) {
	if err := f.complete(cmd.Flags()); err != nil {
		return err
	}
	// A page that cannot be written is better found before an hour of trials.
	if err := writeReport(f.html, func(io.Writer) error { return nil }); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	log, _, err := newLog(nil)
	if err != nil {
		return err
	}
	generator, err := pktgen.Open(ctx, f.options, log.Named("pktgen"))
	if err != nil {
		// The drivers' remedies speak of the switch's settings.
		return errors.New(strings.NewReplacer("options:dpdk-devargs", "--tx or --rx", "other_config:dpdk-extra", "--eal", "mtu_request", "--size for an MTU").Replace(err.Error()))
	}
	defer func() { err = errors.Join(err, generator.Close()) }()
	return f.measure(ctx, cmd.OutOrStdout(), generator)
}

func (f *pktgenFlags) measure(ctx context.Context, out io.Writer, generator *pktgen.Generator) error {
	f.fit(generator)
	settings := pktgen.Settings{Date: time.Now().UTC(), Version: version(), Capture: f.pcap, Devices: generator.Options, Plan: f.plan}
	if f.plan.Duration != math.MaxInt64 {
		settings.Seconds = f.plan.Duration.Seconds()
	}
	progress := &trialProgress{lists: f.rfc2544 || f.plan.ZeroLoss}
	generator.Live = progress.live
	result, err := f.plan.Execute(ctx, generator, progress)
	progress.erase()
	if result.Settings = settings; f.json {
		err = errors.Join(err, json.NewEncoder(out).Encode(result))
	} else {
		fmt.Fprint(out, result)
	}
	return errors.Join(err, writeReport(f.html, result.WriteHTML))
}

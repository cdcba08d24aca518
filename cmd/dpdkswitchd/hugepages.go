package main

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
)

type hugepagesOptions struct {
	demand         hugepages.Demand
	reserve        bool
	size, pageSize hugepages.Size
	node           int
}

func init() {
	var o hugepagesOptions
	cmd := &cobra.Command{
		Use:   "hugepages",
		Short: "Show or reserve huge pages",
		Long: "Shows the huge pages of each NUMA node, and how many the described ports need.\n" +
			"With --reserve, adds pages until that much is free. It never takes pages away.",
		Example: "  dpdkswitchd hugepages --nics 2 --rxq 4 --pmds 4 --reserve\n  dpdkswitchd hugepages --reserve --size 2G --node 1",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.run(cmd.OutOrStdout()) },
	}
	flags := cmd.Flags()
	flags.IntVar(&o.demand.NICs, "nics", 0, "NICs on a node")
	flags.IntVar(&o.demand.RxQueues, "rxq", 1, "receive queues of each NIC")
	flags.IntVar(&o.demand.PMDs, "pmds", 1, "PMD threads")
	flags.IntVar(&o.demand.MTU, "mtu", 1500, "the largest MTU of a DPDK port")
	flags.BoolVar(&o.reserve, "reserve", false, "reserve what is missing (needs root)")
	flags.Var(&o.size, "size", "memory wanted on each node, in place of the estimate")
	flags.Var(&o.pageSize, "page-size", "size of the pages to reserve (default 2M, or the only size there is)")
	flags.IntVar(&o.node, "node", -1, "reserve on this NUMA node only")
	root.AddCommand(cmd)
}

func (o hugepagesOptions) run(out io.Writer) error {
	const most = 1024
	if d := o.demand; d.NICs < 0 || min(d.RxQueues, d.PMDs) < 1 || max(d.NICs, d.RxQueues, d.PMDs) > most || d.MTU < 68 || d.MTU > 0xffff {
		return fmt.Errorf("--nics, --rxq and --pmds take counts up to %d, and --mtu 68 to 65535", most)
	}
	pools, err := hugepages.System.Pools()
	if err != nil {
		return err
	}
	if len(pools) == 0 {
		return errors.New("this kernel has no huge pages (CONFIG_HUGETLBFS); virtual devices work without them")
	}
	if o.size == 0 {
		o.size = o.demand.Size()
	}
	if o.reserve {
		err = o.reserveIn(pools)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tPAGE SIZE\tPAGES\tFREE\tFREE MEMORY")
	for _, p := range pools {
		fmt.Fprintf(table, "%d\t%v\t%d\t%d\t%v\n", p.Node, p.PageSize, p.Total, p.Free, p.FreeSize())
	}
	fmt.Fprintf(table, "\nThe switch needs %v on each node that has DPDK ports.\n", o.size)
	return errors.Join(err, table.Flush())
}

func (o hugepagesOptions) reserveIn(pools []hugepages.Pool) error {
	if o.pageSize == 0 {
		o.pageSize = pools[0].PageSize
		for _, p := range pools {
			if p.PageSize == 2*hugepages.MiB {
				o.pageSize = p.PageSize
			}
		}
	}
	var results []error
	for i, p := range pools {
		if p.PageSize == o.pageSize && (o.node < 0 || p.Node == o.node) {
			results = append(results, pools[i].Reserve(o.size))
		}
	}
	if len(results) == 0 {
		return errors.New("no pool has that --node and --page-size; choose a row of the table")
	}
	return errors.Join(results...)
}

package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/fleet"
	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
)

// switchFlags choose the switches that a subcommand talks to. All subcommands have the same.
type switchFlags struct {
	targets           []string
	runDir, inventory string
	keys              stream.TLSFiles
	timeout           time.Duration
}

func (f *switchFlags) register(cmd *cobra.Command) {
	flags, short := cmd.Flags(), "s"
	if flags.ShorthandLookup(short) != nil {
		short = ""
	}
	flags.StringArrayVarP(&f.targets, "switch", short, nil,
		"a switch of the inventory, or `[NAME=]TARGET`: a run directory, unix:PATH, tcp:HOST[:PORT] or ssl:HOST[:PORT]")
	flags.StringVar(&f.runDir, "rundir", defaultRunDir(), "the `directory` of the switch on this host, $OVS_RUNDIR by default")
	flags.StringVar(&f.inventory, "inventory", "", "the `file` that names the switches, their credentials and their values")
	flags.StringVar(&f.keys.PrivateKey, "private-key", "", "the `file` of the private key, for ssl:")
	flags.StringVar(&f.keys.Certificate, "certificate", "", "the `file` of its certificate")
	flags.StringVar(&f.keys.CACert, "ca-cert", "", "the `file` of the certificate that signed the switches' own")
	cmd.MarkFlagsMutuallyExclusive("rundir", "switch")
	cmd.MarkFlagsMutuallyExclusive("rundir", "inventory")
}

func (f *switchFlags) registerWithTimeout(cmd *cobra.Command, timeout time.Duration) {
	f.register(cmd)
	cmd.Flags().DurationVar(&f.timeout, "timeout", timeout, "how long a switch may take over one step")
}

func (f *switchFlags) switches() (switches []fleet.Switch, err error) {
	add := func(s fleet.Switch, keys stream.TLSFiles) error {
		if slices.ContainsFunc(switches, func(other fleet.Switch) bool { return other.Name == s.Name || other.Database == s.Database }) {
			return fmt.Errorf("the switch %q is given twice", s.Name)
		}
		s.Keys, s.Timeout = new(stream.TLS), f.timeout
		switches = append(switches, s)
		return s.Keys.Set(keys)
	}
	if f.inventory != "" {
		err = f.eachOfInventory(add)
		return switches, err
	}
	targets := f.targets
	if len(targets) == 0 {
		targets = []string{f.runDir}
	}
	for _, target := range targets {
		s, err := fleet.ParseSwitch(target)
		if err == nil && len(f.targets) > 0 && !strings.ContainsAny(target, "/:=") {
			if _, missing := os.Stat(target); missing != nil {
				err = fmt.Errorf("there is no run directory %q; write tcp:%[1]s or ssl:%[1]s for a host, or give --inventory", target)
			}
		}
		if err == nil {
			err = add(s, f.keys)
		}
		if err != nil {
			return nil, err
		}
	}
	return switches, nil
}

// eachOfInventory visits the switches that --switch names, or else all.
func (f *switchFlags) eachOfInventory(visit func(fleet.Switch, stream.TLSFiles) error) error {
	document, err := manifest.Open(f.inventory)
	if err != nil {
		return err
	}
	inventory, err := document.Inventory()
	if err != nil {
		return err
	}
	for _, name := range f.targets {
		if _, err := inventory.Find(name); err != nil {
			return err
		}
	}
	for _, entry := range inventory {
		if len(f.targets) > 0 && !slices.Contains(f.targets, entry.Name) {
			continue
		}
		s, err := fleet.ParseSwitch("name=" + entry.Target)
		if s.Name, s.Values = entry.Name, inventory.Values(&entry); err == nil {
			err = visit(s, overridden(entry.Keys, f.keys))
		}
		if err != nil {
			return entry.Errorf("%w", err)
		}
	}
	return nil
}

func overridden(keys, by stream.TLSFiles) stream.TLSFiles {
	for to, from := range map[*string]string{&keys.PrivateKey: by.PrivateKey, &keys.Certificate: by.Certificate, &keys.CACert: by.CACert} {
		if from != "" {
			*to = from
		}
	}
	return keys
}

func (f *switchFlags) one() (fleet.Switch, error) {
	switches, err := f.switches()
	if err != nil {
		return fleet.Switch{}, err
	} else if len(switches) > 1 {
		return fleet.Switch{}, errors.New("this is for one switch at a time; name it with one --switch")
	}
	return switches[0], nil
}

// switchClient adds the flags to a subcommand that runs control commands. The client is ready when the subcommand runs.
func switchClient(cmd *cobra.Command) *unixctl.Client {
	var flags switchFlags
	flags.register(cmd)
	client := new(unixctl.Client)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		s, err := flags.one()
		*client = s.Control()
		return err
	}
	return client
}

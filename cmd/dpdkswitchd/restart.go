package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
)

// restartPatience bounds the trial of the new binary, and the wait for it to answer.
const restartPatience = time.Minute

func init() {
	cmd := &cobra.Command{
		Use:   "restart",
		Short: "Restart the running switch's control process, into the binary now on disk",
		Long: `Restart the running switch's control process, into the binary now on disk.

It keeps its process ID, flows and counters, and packets go on flowing meanwhile.
This command returns once the new process is ready.`,
		Args: cobra.NoArgs,
	}
	client := switchClient(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*restartPatience)
		defer cancel()
		if _, err := client.Text(ctx, "restart"); err != nil {
			return err
		}
		for {
			_, err := client.Text(ctx, "ready")
			if err == nil {
				return nil
			}
			select {
			case <-ctx.Done():
				return fmt.Errorf("the switch did not come back; its log says why: %w", err)
			case <-time.After(10 * time.Millisecond):
			}
		}
	}
	root.AddCommand(cmd)
}

// binary returns the program that has the name by which this one was started. So
// a restart follows a link that now leads to another version.
func binary() (string, error) {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		return path, nil
	}
	return os.Executable()
}

// offerRestart lets SIGHUP and a command restart the control process.
func (d *daemon) offerRestart(ctx context.Context, stop func()) {
	restart := func() error {
		if err := tryBinary(ctx); err != nil {
			return fmt.Errorf("not restarting, as the binary on disk does not run; install a working one: %w", err)
		}
		if ctx.Err() == nil {
			d.log.Info("restarting")
			d.restarting.Store(true)
			stop()
		}
		return nil
	}
	d.commands.Register(
		unixctl.Command{Name: "restart", Run: func([]string) (string, error) { return "", restart() }},
		unixctl.Command{Name: "ready", Run: func([]string) (string, error) {
			if ctx.Err() != nil {
				return "", errors.New("the switch is stopping")
			}
			return "", nil
		}},
	)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	d.onStop(func() {
		signal.Ignore(syscall.SIGHUP) // until a new process is ready for it
		close(hangups)
	})
	go func() {
		for range hangups {
			if err := restart(); err != nil && ctx.Err() == nil {
				d.log.Error("cannot act on SIGHUP", zap.Error(err))
			}
		}
	}()
}

func tryBinary(ctx context.Context) error {
	path, err := binary()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, restartPatience)
	defer cancel()
	if output, err := exec.CommandContext(ctx, path, "version").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %.200q", err, output)
	}
	return nil
}

// execute replaces this process, which has let go of everything.
func (d *daemon) execute() error {
	path, err := binary()
	if err == nil {
		err = syscall.Exec(path, os.Args, os.Environ())
	}
	return fmt.Errorf("restart: %w; the forwarder goes on until the switch is started again", err)
}

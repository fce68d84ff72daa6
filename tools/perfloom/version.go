package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/perfloom/perfloom/uapi"
)

// release is set by the linker in release archives.
var release string

type versionLine struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Headers  string `json:"headers"`
	AttrSize int    `json:"attr_size"`
}

func newVersion() *cobra.Command {
	var flags reportFlags
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version, and the kernel headers that the bindings come from",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			v := versionLine{Version: release, Go: runtime.Version(), Headers: uapi.Headers, AttrSize: uapi.SizeofAttr}
			if info, ok := debug.ReadBuildInfo(); ok {
				v.Version = cmp.Or(v.Version, info.Main.Version)
			}
			return flags.write(cmd, false, func(r *report) error {
				if r.json {
					return r.object(v)
				}
				r.printf("perfloom %s, built with %s\nheaders: %s\nperf_event_attr: %d bytes\n", v.Version, v.Go, v.Headers, v.AttrSize)
				return nil
			})
		},
	}
	flags.add(cmd)
	return cmd
}

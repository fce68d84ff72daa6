// Gen generates package uapi from the kernel's perf_event.h, hw_breakpoint.h and
// perf_regs.h. It needs no C compiler.
//
// Usage:
//
//	go generate ./uapi
//	go run ./gen [-header FILE] [-out DIR] [-allow-breaking]
//
// The headers are those of a pinned package, which it installs with micromamba,
// or the installed tree that PERFLOOM_HEADERS names. It prints how the package's
// API changes. If a change could break an importer it writes nothing, unless
// -allow-breaking or PERFLOOM_ALLOW_BREAKING=1 says to go ahead.
//
// The work is done in steps, each a package under internal: headers finds the
// files, load turns them into a model, emit turns that into Go, and api compares
// the result with what it replaces. See docs/headers.md.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/perfloom/perfloom/gen/internal/api"
	"github.com/perfloom/perfloom/gen/internal/emit"
	"github.com/perfloom/perfloom/gen/internal/headers"
	"github.com/perfloom/perfloom/gen/internal/load"
	"github.com/perfloom/perfloom/gen/internal/model"
)

type options struct {
	tree          string // installed headers; empty for the pin
	header        string // a perf_event.h to use in place of the tree's
	out           string
	allowBreaking bool
}

func main() {
	opts := options{tree: os.Getenv("PERFLOOM_HEADERS")}
	flag.StringVar(&opts.header, "header", "", "take perf_event.h from `file`, and the other headers as usual")
	flag.StringVar(&opts.out, "out", "uapi", "write the package to `dir`")
	flag.BoolVar(&opts.allowBreaking, "allow-breaking", os.Getenv("PERFLOOM_ALLOW_BREAKING") == "1",
		"go ahead with changes that could break importers (or set PERFLOOM_ALLOW_BREAKING=1)")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: [PERFLOOM_HEADERS=DIR] go run ./gen [flags]")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := generate(opts, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "gen:", err)
		os.Exit(1)
	}
}

// generate writes the package and reports on it to w. If it fails, the old
// output is as it was.
func generate(opts options, w io.Writer) error {
	tree, err := openHeaders(opts)
	if err != nil {
		return err
	}
	abi, err := load.Load(tree)
	if err != nil {
		return err
	}
	files, err := emit.Package(abi)
	if err != nil {
		return err
	}
	old, err := readOutput(opts.out)
	if err != nil {
		return err
	}
	keepRegisters(tree, old, files)
	changes, err := api.Diff(old, files, goarchs(headers.Archs))
	if err != nil {
		return err
	}

	if err := printChanges(w, changes); err != nil {
		return err
	}
	if !opts.allowBreaking && slices.ContainsFunc(changes, func(c api.Change) bool { return c.Breaking }) {
		return fmt.Errorf("the changes marked ! could break importers, so nothing was written to %s; "+
			"to go ahead, set PERFLOOM_ALLOW_BREAKING=1 or pass -allow-breaking", opts.out)
	}
	if err := writeOutput(opts.out, old, files); err != nil {
		return err
	}
	return printSummary(w, abi, tree.Archs())
}

func openHeaders(opts options) (tree *headers.Tree, err error) {
	var other headers.File
	if opts.header != "" {
		// First, so that a mistyped name does not wait for a download.
		if other, err = headers.ReadFile(opts.header); err != nil {
			return nil, err
		}
	}
	if opts.tree == "" {
		tree, err = headers.Pin()
	} else if tree, err = headers.Open(opts.tree); err != nil {
		err = fmt.Errorf("PERFLOOM_HEADERS: %w", err)
	}
	if err != nil || opts.header == "" {
		return tree, err
	}
	return tree.With(other), nil
}

// keepRegisters carries over the registers of architectures that the tree does
// not hold. Code on any machine needs them to read other machines' recordings.
func keepRegisters(tree *headers.Tree, old, files map[string][]byte) {
	held := goarchs(tree.Archs())
	for _, a := range headers.Archs {
		if name := emit.RegistersFile(a.Family); old[name] != nil && !slices.Contains(held, a.GOARCH) {
			files[name] = old[name]
		}
	}
}

func goarchs(archs []headers.Arch) []string {
	var names []string
	for _, a := range archs {
		names = append(names, a.GOARCH)
	}
	return names
}

func printChanges(w io.Writer, changes []api.Change) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, c := range changes {
		mark := " "
		if c.Breaking {
			mark = "!"
		}
		fmt.Fprintf(table, "%s %s\t%s\t%s\n", mark, c.Verb, c.Name, c.Detail)
	}
	return table.Flush()
}

func printSummary(w io.Writer, abi *model.ABI, archs []headers.Arch) error {
	first, last := abi.Versions[0], abi.Versions[len(abi.Versions)-1]
	_, err := fmt.Fprintf(w, "uapi: AttrV%d to AttrV%d (%d bytes) for %s\n      from %s\n",
		first.N, last.N, last.Size, strings.Join(goarchs(archs), " "), abi.Source)
	return err
}

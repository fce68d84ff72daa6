//go:build !guest

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/perfloom/perfloom/internal/testenv"
)

func generated(t *testing.T, rows []row) map[string][]byte {
	t.Helper()
	manual, err := os.ReadFile(filepath.Join("..", manualPath))
	if err != nil {
		t.Fatal(err)
	}
	files, err := generate(rows, manual)
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestOutputIsFresh(t *testing.T) {
	files := generated(t, table)
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join("..", name)); !bytes.Equal(got, want) {
			t.Errorf("%s is stale (%v): run go generate", name, err)
		}
	}
	paths, _ := filepath.Glob("../*.*")
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if bytes.HasPrefix(text, []byte("// "+header)) && files[filepath.Base(path)] == nil {
			t.Errorf("%s is no longer generated: remove it", path)
		}
	}
}

func withRow(r row) []row { return append(slices.Clone(table), r) }

func TestBadRows(t *testing.T) {
	x := []field{{letter: 'x', name: "x"}}
	xy := append([]field{{letter: 'y', name: "y"}}, x...)
	for want, r := range map[string]row{
		"NEW (02 23 x*1) overlaps PSBEND (02 23)": {layouts: one("02 23 x*1"), fields: x},
		"overlaps TNT8":                 {layouts: one("06")},
		"overlaps CYC":                  {layouts: one("07 01 00")},
		"overlaps ModeTSX":              {layouts: one("99 xx1-----"), fields: x},
		"overlaps TNT64":                {layouts: one("02 x0100011"), fields: x},
		"overlaps MTC":                  {layouts: []layout{{bits: "59", within: 4}}},
		"overlaps BIP":                  {layouts: []layout{{bits: "0C", within: 8}}},
		"NEW (39 00) overlaps NEW (39)": {layouts: []layout{{bits: "39"}, {bits: "39 00"}}},
		"the name is taken":             {text: "tip", layouts: one("39")},
		"no layout":                     {},
		`"3G" is not a byte`:            {layouts: one("3G")},
		`"0000001" is not a byte`:       {layouts: one("39 0000001")},
		"17 bytes":                      {layouts: one("39 -*16")},
		"no field has the letter x":     {layouts: one("39 x*1")},
		"no layout has its letter":      {layouts: one("39"), fields: x},
		"do not fit in a Packet":        {layouts: one("39 x*5 y*5"), fields: xy},
		"another field splits it":       {layouts: one("39 xxyyyyxx"), fields: xy},
		"in different places":           {layouts: []layout{{bits: "39 x*1 y*1"}, {bits: "79 y*1 x*1"}}, fields: xy},
		"needs two layouts":             {layouts: one("39"), fields: []field{{name: "wide"}}},
	} {
		r.name = "NEW"
		if _, err := load(withRow(r)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want %q", err, want)
		}
	}
}

func TestBadTableLeavesOutput(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "pt")
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Mkdir(filepath.Join(root, "docs"), 0o700),
		os.WriteFile(filepath.Join(dir, manualPath), []byte(startMark+endMark), 0o600)); err != nil {
		t.Fatal(err)
	}
	err := write(withRow(row{name: "NEW", layouts: one("00")}), dir)
	if left, _ := os.ReadDir(dir); err == nil || len(left) > 0 {
		t.Errorf("error %v and files %v", err, left)
	}
}

// TestNewRows builds package pt with more rows, of every sort that the vector
// scanners treat differently, and decodes them on every path.
func TestNewRows(t *testing.T) {
	goTool := testenv.Tool(t, "go")
	fields := []field{{letter: 'a', name: "level"}, {letter: 'b', name: "addr", shift: 4, hex: true}}
	rows := append(slices.Clone(table),
		row{name: "Short", doc: "is new", layouts: one("39 aaaaaaaa b*2"), fields: fields},
		row{name: "Long", doc: "is new", layouts: one("02 D2 a*1 -*8 b*5"), fields: fields},
		row{name: "Escaped", doc: "is new", layouts: one("02 D3 --aaaaaa b*4"), fields: fields},
		row{name: "Unaligned", doc: "is new", layouts: one("02 07 aaaa0001 bbbbaaaa b*6 ----bbbb"), fields: fields},
	)
	files := generated(t, rows)
	delete(files, manualPath)
	var err error
	if files["new_test.go"], err = os.ReadFile("testdata/new_test.go"); err != nil {
		t.Fatal(err)
	}
	scratch, replace := t.TempDir(), map[string]string{}
	save := func(name string, data []byte) string {
		path := filepath.Join(scratch, name)
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for name, data := range files {
		replace[name] = save(name, data)
	}
	overlay, _ := json.Marshal(map[string]map[string]string{"Replace": replace})
	cmd := exec.Command(goTool, "test", "-vet=off", "-v", "-overlay", save("overlay.json", overlay), "-run", "^TestNewKinds$")
	cmd.Dir = ".."
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: TestNewKinds")) {
		t.Errorf("%v\n%s", err, out)
	}
}

//go:build manual

package main

import (
	"log"
	"os"

	"github.com/spf13/cobra/doc"
)

// With the manual tag, the program only writes its man pages to a folder.
// Releases so do without the Markdown converter that this takes.
func main() {
	root := newRoot()
	root.DisableAutoGenTag = true
	if err := doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "perfloom " + release}, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

// Gopher prints what its own runtime says of its addresses: for each, a line
// with its distance from main.main and then its frames.
package main

import (
	"bufio"
	"fmt"
	"os"
	"reflect"
	"runtime"
)

func main() {
	out := bufio.NewWriter(os.Stdout)
	defer out.Flush()
	origin := reflect.ValueOf(main).Pointer()
	for pc := origin; runtime.FuncForPC(pc) != nil; pc -= 61 {
		fmt.Fprint(out, int64(pc)-int64(origin))
		// The frames of inlined calls come only if another address follows.
		for frames := runtime.CallersFrames([]uintptr{pc + 1, origin + 1}); ; {
			f, _ := frames.Next()
			if f.Entry != runtime.FuncForPC(pc).Entry() {
				break
			}
			fmt.Fprintf(out, "\t%s %s:%d", f.Function, f.File, f.Line)
			if f.Func != nil {
				break
			}
		}
		fmt.Fprintln(out)
	}
}

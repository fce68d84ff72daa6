// Init is the first process of a vmtest guest. It mounts the kernel's file
// systems, runs the test binaries of the plan, reports each on the console and
// stops the machine.
package main

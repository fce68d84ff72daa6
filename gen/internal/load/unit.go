package load

import (
	"fmt"

	"modernc.org/cc/v4"

	"github.com/perfloom/perfloom/gen/internal/headers"
	"github.com/perfloom/perfloom/gen/internal/model"
)

// A unit turns one translation into declarations.
type unit struct {
	model.Decls
	arch   headers.Arch
	family string          // set only for perf_regs.h
	names  scope           // of the package
	used   map[string]bool // the quirks that have applied
}

// read translates files and adds what they declare. Constants come first, so
// that fields can have their types.
func (u *unit) read(tree *headers.Tree, files ...headers.File) error {
	var records []*cc.StructOrUnionSpecifier
	for _, f := range files {
		t, err := translate(tree, u.arch, f)
		if err != nil {
			return err
		}
		enums, more, err := t.definitions()
		if err != nil {
			return err
		}
		records = append(records, more...)
		for _, e := range enums {
			if err := u.addEnum(e); err != nil {
				return err
			}
		}
		if err := u.addMacros(t); err != nil {
			return err
		}
	}
	if err := u.finishEnums(); err != nil {
		return err
	}
	for _, r := range records {
		if err := u.addRecord(r); err != nil {
			return err
		}
	}
	return nil
}

// definitions returns the enums, structs and unions of the header, which must
// declare nothing else.
func (t *translation) definitions() (enums []*cc.EnumSpecifier, records []*cc.StructOrUnionSpecifier, err error) {
	for list := t.TranslationUnit; list != nil; list = list.TranslationUnit {
		d := list.ExternalDeclaration
		if d == nil || d.Case == cc.ExternalDeclarationEmpty || !t.own(d) {
			continue
		}
		switch spec, err := typeDefinition(d); {
		case err != nil:
			return nil, nil, err
		case spec == nil:
		case spec.EnumSpecifier != nil:
			enums = append(enums, spec.EnumSpecifier)
		case spec.StructOrUnionSpecifier.Case == cc.StructOrUnionSpecifierDef:
			records = append(records, spec.StructOrUnionSpecifier)
		}
	}
	return enums, records, nil
}

// typeDefinition returns the enum, struct or union that is all that d
// declares. It is nil for a lone semicolon, and for a static assertion, which
// the parser has checked.
func typeDefinition(d *cc.ExternalDeclaration) (*cc.TypeSpecifier, error) {
	switch decl := d.Declaration; {
	case decl == nil:
		return nil, unsupported(position(d), "a function or asm statement")
	case decl.Case == cc.DeclarationAssert:
		return nil, nil
	case decl.Case != cc.DeclarationDecl || decl.InitDeclaratorList != nil:
		return nil, unsupported(position(d), "a typedef, variable or prototype")
	case decl.DeclarationSpecifiers == nil:
		return nil, nil
	}
	for specs := d.Declaration.DeclarationSpecifiers; specs != nil; specs = specs.DeclarationSpecifiers {
		if t := specs.TypeSpecifier; t != nil && (t.EnumSpecifier != nil || t.StructOrUnionSpecifier != nil) {
			return t, nil
		}
	}
	return nil, unsupported(position(d), "a declaration of nothing")
}

// unsupported reports C that has no translation.
func unsupported(pos, format string, args ...any) error {
	return fmt.Errorf("%s: the generator does not understand %s", pos, fmt.Sprintf(format, args...))
}

//! Reads the crate's files, and works out which one defines what another uses. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, ItemUse, UseTree, Visibility};

/// Such as `["pipeline", "tier"]`. The crate's root is empty.
pub type ModulePath = Vec<String>;

#[derive(Default)]
pub struct SourceFile {
    pub types: Vec<String>,
    /// Every path in its code and in its own imports. A re-export is no use of what it names.
    pub paths: BTreeSet<Vec<String>>,
    pub methods_called: BTreeSet<String>,
    imports: BTreeMap<String, Vec<String>>,
    children: Vec<String>,
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let is_test = |list: &syn::MetaList| list.path.is_ident("cfg") && list.tokens.to_string() == "test";
    attributes.iter().any(|attribute| attribute.meta.require_list().is_ok_and(is_test))
}

fn flatten(tree: &UseTree, prefix: &[String], leaves: &mut Vec<(String, Vec<String>)>) {
    let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &with(&path.ident), leaves),
        UseTree::Group(group) => group.items.iter().for_each(|tree| flatten(tree, prefix, leaves)),
        UseTree::Name(name) if name.ident == "self" => leaves.push((prefix.last().unwrap().clone(), prefix.to_vec())),
        UseTree::Name(name) => leaves.push((name.ident.to_string(), with(&name.ident))),
        UseTree::Rename(rename) => leaves.push((rename.rename.to_string(), with(&rename.ident))),
        UseTree::Glob(_) => leaves.push(("*".into(), prefix.to_vec())),
    }
}

impl Visit<'_> for SourceFile {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(ItemMod { attrs, .. }) | Item::Fn(syn::ItemFn { attrs, .. }) if is_for_tests(attrs) => return,
            Item::Mod(module) if module.content.is_none() => self.children.push(module.ident.to_string()),
            Item::Struct(it) => self.types.push(it.ident.to_string()),
            Item::Enum(it) => self.types.push(it.ident.to_string()),
            Item::Trait(it) => self.types.push(it.ident.to_string()),
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        let mut leaves = Vec::new();
        flatten(&item.tree, &[], &mut leaves);
        if matches!(item.vis, Visibility::Inherited) {
            self.paths.extend(leaves.iter().map(|(_, path)| path.clone()));
        }
        self.imports.extend(leaves);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.paths.insert(call.path.segments.iter().map(|segment| segment.ident.to_string()).collect());
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        self.methods_called.insert(call.method.to_string());
        visit::visit_expr_method_call(self, call);
    }
}

pub struct Sources(pub BTreeMap<ModulePath, SourceFile>);

impl Sources {
    pub fn read() -> Self {
        let (root, mut files) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), BTreeMap::new());
        let mut unread: Vec<ModulePath> = vec![Vec::new()];
        while let Some(module) = unread.pop() {
            let stem = root.join(if module.is_empty() { "lib".into() } else { module.join("/") });
            let text = std::fs::read_to_string(stem.with_extension("rs"));
            let text = text.or_else(|_| std::fs::read_to_string(stem.join("mod.rs"))).unwrap();
            let mut file = SourceFile::default();
            file.visit_file(&syn::parse_file(&text).unwrap_or_else(|error| panic!("{module:?}: {error}")));
            unread.extend(file.children.iter().map(|child| [&module[..], std::slice::from_ref(child)].concat()));
            files.insert(module, file);
        }
        assert!(files.len() > 200, "only {} files were found", files.len());
        Self(files)
    }

    /// The module that `path` leads to from `module`, and whether it names something in there.
    /// `None` for another crate's.
    fn follow(&self, module: &ModulePath, path: &[String], is_start: bool) -> Option<(ModulePath, bool)> {
        let Some((first, rest)) = path.split_first() else { return Some((module.clone(), false)) };
        let file = &self.0[module];
        match (first.as_str(), file.imports.get(first)) {
            ("crate", _) => self.follow(&Vec::new(), rest, false),
            ("self", _) => self.follow(module, rest, false),
            ("super", _) => self.follow(&module[..module.len() - 1].to_vec(), rest, false),
            // Such as `anyhow::anyhow`.
            (_, Some(import)) if import[0] == *first && !file.children.contains(first) => None,
            // A function may be re-exported under the name of its own file.
            (_, Some(import)) if import.len() > 1 && (rest.is_empty() || !file.children.contains(first)) => {
                self.follow(module, &[import, rest].concat(), true)
            }
            _ if file.children.contains(first) => self.follow(&[&module[..], &path[..1]].concat(), rest, false),
            _ => (!is_start).then(|| (module.clone(), true)),
        }
    }

    /// The other files that define what `module` uses.
    pub fn used_by(&self, module: &ModulePath) -> BTreeSet<ModulePath> {
        let targets = self.0[module].paths.iter().filter_map(|path| self.follow(module, path, true));
        targets.filter(|(target, is_item)| *is_item && target != module).map(|(target, _)| target).collect()
    }
}

//! The names that the source's own types have at the target.

use super::super::flattened;
use crate::name::{MAX_NAME, cut, ident};
use crate::types::{Form, Type};

fn qualifier(schema: &str) -> String {
    if schema == "pg_catalog" { String::new() } else { format!("{}.", ident(schema)) }
}

/// The schema and the qualified name of a type that is no array, if it has others at the target. An extension's types
/// are where the target has that extension.
fn place(ty: &Type, schema: Option<&str>, existing: &dyn Fn(&str) -> Option<Type>) -> Option<(String, String)> {
    let written = ty.bare.strip_prefix(&qualifier(&ty.schema))?;
    let schema = match ty.name_in_extension().and_then(|name| existing(&name)) {
        Some(theirs) => theirs.schema,
        None => schema.filter(|_| ty.schema != "pg_catalog")?.to_owned(),
    };
    let name = match ty.form {
        Form::Extension(_) => written.to_owned(),
        _ => {
            let quoted = written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
            let own = quoted.map_or_else(|| written.to_owned(), |quoted| quoted.replace("\"\"", "\""));
            ident(cut(&flattened(&ty.schema, &own), MAX_NAME)).into_owned()
        }
    };
    let bare = qualifier(&schema) + &name;
    Some((schema, bare))
}

/// `ty` and its parts under their names at a target where all types go in `schema`, or each in its own.
pub fn placed(ty: &Type, schema: Option<&str>, existing: &dyn Fn(&str) -> Option<Type>) -> Type {
    let mut moved = ty.clone();
    let named = if let Form::Array(element) = &ty.form { element } else { ty };
    if let Some((schema, bare)) = place(named, schema, existing) {
        moved.sql = ty.sql.replacen(&named.bare, &bare, 1);
        moved.bare = ty.bare.replacen(&named.bare, &bare, 1);
        moved.schema = schema;
    }
    let move_part = |part: &mut Type| *part = placed(part, schema, existing);
    match &mut moved.form {
        Form::Array(part) | Form::Domain { base: part, .. } | Form::Range(part) => move_part(part),
        Form::Composite { fields, .. } => fields.iter_mut().for_each(|field| move_part(&mut field.ty)),
        _ => {}
    }
    moved
}

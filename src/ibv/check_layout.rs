//! In tests: has the C compiler assert what we take the installed headers to say. The tool's tests
//! use it too.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

/// C expressions, and the values that we take them to have.
#[derive(Default)]
pub struct Claims(Vec<(String, u64)>);

impl Claims {
    pub fn add(&mut self, expression: impl Into<String>, value: impl TryInto<u64>) {
        self.0.push((expression.into(), value.try_into().ok().unwrap()));
    }

    /// What the compiler says against them.
    pub fn objections(&self) -> String {
        let mut source = "#include <stddef.h>\n#include <infiniband/mlx4dv.h>\n".to_owned();
        for (expression, value) in &self.0 {
            writeln!(source, "_Static_assert(({expression}) == {value}, \"\");").unwrap();
        }
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("a C compiler");
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        let output = compiler.wait_with_output().unwrap();
        assert_eq!(output.status.success(), output.stderr.is_empty());
        String::from_utf8(output.stderr).unwrap()
    }
}

/// `Type = c_struct { field, our.field = their.field }`; a `+` after the name claims its size too.
macro_rules! structures {
    ($claims:ident: $($type:ty = $name:ident $(+ $size:tt)? { $($($ours:ident).+ $(= $($theirs:ident).+)?),* })*) => {$(
        $($claims.add(concat!("sizeof(struct ", stringify!($name), ")"), $size::<$type>());)?
        $(
            let field = [$(stringify!($($theirs).+),)? stringify!($($ours).+)][0].replace("r#", "");
            $claims.add(format!("offsetof(struct {}, {field})", stringify!($name)), std::mem::offset_of!($type, $($ours).+));
        )*
    )*};
}

macro_rules! constants {
    ($claims:ident: $($name:ident = $value:expr),* $(,)?) => {
        $($claims.add(stringify!($name), $value);)*
    };
}

pub(crate) use {constants, structures};

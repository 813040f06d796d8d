//! A statement's parameters, each with its type, so that the server need not be asked.

use tokio_postgres::types::{ToSql, Type};

pub(super) trait Parameter: ToSql + Sync {
    fn kind(&self) -> Type;
}

impl<T: ToSql + Sync> Parameter for T {
    fn kind(&self) -> Type {
        let kinds = [
            Type::INT8,
            Type::FLOAT8,
            Type::BOOL,
            Type::BYTEA,
            Type::TEXT_ARRAY,
            Type::INT8_ARRAY,
            Type::BYTEA_ARRAY,
        ];
        kinds.into_iter().find(T::accepts).unwrap_or(Type::TEXT)
    }
}

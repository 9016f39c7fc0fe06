"""The client for s3://."""

import errno
from typing import Any

from ..names import Source
from . import base
from .base import IN_FLIGHT, Changed, Client, Listing, Status, check_size


class S3(Client):
    """A client for S3. It reads through the driver's session, so that each request names the object's version."""

    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        defaults = {
            "max_pool_connections": IN_FLIGHT,
            "retries": {"total_max_attempts": 1},
            "read_timeout": base.TIMEOUT,
        }
        config = defaults | (options.get("config_kwargs") or {})
        super().__init__(protocol, options | {"config_kwargs": config})
        self.fs.retries = 1

    async def _request(self, method: str, source: Source, **more: str) -> Any:
        """Call a method of botocore's client for this object, with its version and any encryption keys."""
        bucket, key = source.bucket_and_key
        await self.fs.set_session()
        version = {"VersionId": source.version} if source.version else {}
        keys = {name: value for name, value in self.fs.s3_additional_kwargs.items() if name.startswith("SSECustomer")}
        call = getattr(await self.fs.get_s3(bucket), method)
        return await call(Bucket=bucket, Key=key, **version, **keys, **self.fs.req_kw, **more)

    async def status(self, source: Source) -> Status:
        from botocore.exceptions import ClientError

        if not source.version:
            return await super().status(source)
        try:
            answer = await self._request("head_object", source)
        except ClientError as error:  # An id that is another object's, or that of a deletion.
            if error.response["ResponseMetadata"]["HTTPStatusCode"] in (400, 405):
                raise FileNotFoundError from None
            raise
        return Status(answer["ContentLength"], answer["ETag"], answer["LastModified"].timestamp())

    async def listing(self, source: Source) -> Listing:
        if source.version:
            raise FileNotFoundError(errno.ENOENT, "A folder has no versions")
        return await super().listing(source)

    async def read(self, source: Source, status: Status, start: int, out: memoryview) -> None:
        wanted = f"bytes={start}-{start + len(out) - 1}"
        answer = await self._request("get_object", source, Range=wanted, IfMatch=status.version)
        try:
            if answer.get("ETag", "").strip('"') != status.version.strip('"'):  # Not every server heeds If-Match.
                raise Changed
            data = await answer["Body"].read()
            check_size(len(data), out)
            out[:] = data
        finally:
            answer["Body"].close()

# A mail was moved out of Junk. Throwing it away, under any client's name for that, is not ham.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables", "special-use"];

if environment :matches "imap.mailbox" "*" {
  set "target" "${1}";
}
if anyof (
  specialuse_exists "${target}" "\\Trash",
  specialuse_exists "${target}" "\\Junk",
  string :matches "${target}"
    ["*Trash*", "*Deleted*", "*Junk*", "*Spam*", "*已删除*", "*已刪除*", "*垃圾*", "*废件箱*"]
) {
  stop;
}
if environment :matches "imap.user" "*" {
  pipe :copy "teach" ["ham", "${1}"];
}

# A mail was moved out of Junk. Throwing it away, under any client's name for that, is not ham.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables"];

if not environment :matches "imap.mailbox"
    ["*Trash*", "*Deleted*", "*Junk*", "*Spam*", "*已删除*", "*已刪除*", "*垃圾*", "*废件箱*"] {
  if environment :matches "imap.user" "*" {
    pipe :copy "teach" ["ham", "${1}"];
  }
}

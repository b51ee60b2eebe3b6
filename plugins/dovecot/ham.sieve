# A mail was moved out of Junk. Throwing it away, under any client's name for that, is not ham.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment"];

if not environment :matches "imap.mailbox"
    ["*Trash*", "*Deleted*", "*Junk*", "*Spam*", "*已删除*", "*已刪除*", "*垃圾*", "*废件箱*"] {
  pipe :copy "teach" ["ham"];
}
